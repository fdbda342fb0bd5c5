# The config that docker-compose.yml mounts.
upstreams:
  openai:
    base_url: ${OPENAI_BASE_URL}
    api_key: ${OPENAI_API_KEY}

tools: [../tools]
store: ${REDIS_URL}

keys:
  app:
    secret: ${TOOLWAY_KEY}
    tools: ["*"]
    limits: {requests: 600/min}
  ops:
    secret: ${TOOLWAY_ADMIN_KEY}
    admin: true
