# `toolway demo` serves this, and sets its variables.
upstreams:
  demo:
    base_url: ${DEMO_UPSTREAM}
    api_key: ${UPSTREAM_API_KEY:-}

tools: ${DEMO_TOOLS}
store: sqlite:///${DEMO_FOLDER}/state.db
record_content: true  # for the console
shutdown_timeout: 1s

agents:
  support:
    model: ${DEMO_MODEL}
    instructions: You answer the shop's customers. Hand each part of a question to an agent, all at once.
    agents: [orders, products]
  orders:
    description: Use for orders, deliveries and refunds.
    model: ${DEMO_MODEL}
    instructions: You look after the shop's orders. Look an order up before you refund it.
    tools: ["*_order", list_orders]
  products:
    description: Use for prices and stock, not for orders.
    model: ${DEMO_MODEL}
    instructions: You know the shop's products.
    tools: [search_products]
