# yaml-language-server: $schema=../gateway/config/gateway.schema.json
# `make serve` runs this with the example shop. It needs OPENAI_API_KEY, in the environment or in .env.
upstreams:
  openai:
    base_url: ${OPENAI_BASE_URL:-https://api.openai.com/v1}
    api_key: ${OPENAI_API_KEY}

tools: [../tools]
