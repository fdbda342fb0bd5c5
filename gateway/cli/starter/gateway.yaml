# Variables come from the environment, or from a .env file in the working directory.
upstreams:
  openai:
    base_url: ${OPENAI_BASE_URL:-https://api.openai.com/v1}
    api_key: ${OPENAI_API_KEY}

# Every YAML file in this folder describes one API.
tools: [../tools]

# As it stands, the gateway serves this machine only and asks for no key. To serve others, it needs these two:
#
# store: ${REDIS_URL}
# keys:
#   my-app:
#     secret: ${MY_APP_KEY}  # from `toolway keygen`
#     tools: ["*"]
#     limits: {requests: 600/min, tokens: 1M/day}
