"""The `openai-responses` format: the Responses API, with nothing stored at the provider."""
