"""What is known of each provider: its key, its address and its default model."""

import os
from urllib.parse import urlsplit

from bandstand.runtime.base.files import read_json_object, write_json
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import Home
from bandstand.runtime.base.secrets import remember_secret


@frozen
class Provider:
    """A hosted service that needs only a key."""

    title: str
    default_model: str


@frozen
class LocalServer:
    """A program that serves models on the user's own computer, and where to look for it."""

    title: str
    address_variable: str
    default_address: str


# With no model named, the first of these that has a key is used.
PROVIDERS = {
    "anthropic": Provider("Anthropic", "anthropic/claude-sonnet-5-5"),
    "openai": Provider("OpenAI", "openai/gpt-6.1-sol"),
    "gemini": Provider("Google Gemini", "gemini/gemini-pro-latest"),
    "mistral": Provider("Mistral", "mistral/mistral-large-latest"),
    "deepseek": Provider("DeepSeek", "deepseek/deepseek-v4-pro"),
    "xai": Provider("xAI", "xai/grok-4.7"),
    "groq": Provider("Groq", "groq/openai/gpt-oss-120b"),
    "openrouter": Provider("OpenRouter", "openrouter/openai/gpt-6.2-sol"),
}

# Where `direct` goes when no address is given.
OWN_ADDRESSES = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}

LOCAL_SERVERS = {
    "ollama": LocalServer("Ollama", "OLLAMA_API_BASE", "http://127.0.0.1:11434"),
    "llamacpp": LocalServer("llama.cpp", "LLAMACPP_API_BASE", "http://127.0.0.1:8080/v1"),
    "lm_studio": LocalServer("LM Studio", "LM_STUDIO_API_BASE", "http://127.0.0.1:1234/v1"),
    "hosted_vllm": LocalServer("vLLM", "HOSTED_VLLM_API_BASE", "http://127.0.0.1:8000/v1"),
}


def provider_of(model: str) -> str:
    provider, slash, _ = model.partition("/")
    if not slash:
        return "anthropic" if model.startswith("claude") else "openai"
    return "ollama" if provider == "ollama_chat" else provider


def name_at_provider(model: str) -> str:
    return model.partition("/")[2] or model


def key_variable(provider: str) -> str:
    return f"{provider.upper()}_API_KEY"


def default_address(provider: str) -> str | None:
    """The address to use when none is given, or None for the provider's own service."""
    if provider == "anthropic":
        return os.environ.get("ANTHROPIC_API_BASE") or os.environ.get("ANTHROPIC_BASE_URL") or None
    if provider == "openai":
        return os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE") or None
    if provider == "openrouter":
        return os.environ.get("OPENROUTER_API_BASE") or "https://openrouter.ai/api/v1"
    if not (server := LOCAL_SERVERS.get(provider)):
        return None
    if address := os.environ.get(server.address_variable):
        return address
    if provider == "ollama" and (host := os.environ.get("OLLAMA_HOST")):
        if "://" in host:
            return host
        return f"http://{host}" if ":" in host else f"http://{host}:11434"
    return server.default_address


def default_api(provider: str, address: str | None) -> str:
    """The wire format to use when none is named. OpenAI's newer models take tools only through Responses."""
    if provider == "anthropic":
        return "messages"
    return "responses" if provider == "openai" and (not address or is_openai(address)) else "chat"


def is_cloud_model(model: str) -> bool:
    """Ollama passes these on to its own service, which has its own window and may charge for them."""
    return provider_of(model) == "ollama" and model.endswith((":cloud", "-cloud"))


def is_local(address: str | None) -> bool:
    import ipaddress

    host = urlsplit(address or "").hostname or ""
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return host == "localhost" or host.endswith((".localhost", ".local"))


def is_openai(address: str | None) -> bool:
    return f".{urlsplit(address or '').hostname}".endswith(".api.openai.com")


def stored_keys(home: Home) -> dict[str, str]:
    keys = read_json_object(home.credentials_file).get("keys")
    return {name: key for name, key in keys.items() if isinstance(key, str)} if isinstance(keys, dict) else {}


def find_key(provider: str, home: Home | None = None) -> str | None:
    key = os.environ.get(key_variable(provider), "").strip()
    if not key and provider == "gemini":
        key = os.environ.get("GOOGLE_API_KEY", "").strip()
    key = key or stored_keys(home or Home.find()).get(provider, "")
    remember_secret(key)
    return key or None


def save_key(home: Home, provider: str, key: str) -> None:
    remember_secret(key)
    write_json(home.credentials_file, {"version": 1, "keys": {**stored_keys(home), provider: key}}, private=True)


def providers_with_keys(home: Home) -> list[str]:
    return [provider for provider in PROVIDERS if find_key(provider, home)]
