# A first tool, on an API that you already have a key for. Ask the model "Which models can I use?"
# For your own API, copy this file, or run `toolway import openapi.json -o tools/my_api.yaml`.
service: provider
base_url: ${OPENAI_BASE_URL:-https://api.openai.com/v1}
headers:
  Authorization: Bearer ${OPENAI_API_KEY}

tools:
  list_models:
    description: Use when the user asks which models are available. Do not use it for prices or abilities.
    request: GET /models
    select: data[].id
    cache: 5m

  get_model:
    description: Use when the user asks who owns one model. Do not use it to find models; use list_models.
    request: GET /models/{+model}
    parameters:
      type: object
      properties:
        model: {type: string, description: An id from list_models.}
      required: [model]
    select: "{id: id, owned_by: owned_by}"
