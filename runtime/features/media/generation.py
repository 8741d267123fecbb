"""The companions that make a picture, speech or a video."""

import asyncio
import base64
import logging
from typing import Any
from urllib.parse import urlsplit

from bandstand.runtime.base.media import media_type
from bandstand.runtime.base.text import one_line
from bandstand.runtime.features.errands import Errand
from bandstand.runtime.llm import errors, http
from bandstand.runtime.llm.litellm_backend import LiteLLM
from bandstand.runtime.llm.messages import text_tokens
from bandstand.runtime.llm.providers import is_local
from bandstand.runtime.llm.responses import Usage

MAX_GENERATED_BYTES = 200_000_000
VIDEO_WAIT_SECONDS = 1200
FIRST_POLL_SECONDS = 0.25
LONGEST_POLL_SECONDS = 10.0
MAX_FAILED_POLLS = 5
# What is reserved for a picture that is priced by its tokens.
_TOKENS_A_PICTURE = 8000
# Slow speech, so that a length guessed from a text errs on the long side.
_CHARACTERS_A_SECOND = 12
_TOKENS_A_SECOND = 32

log = logging.getLogger(__name__)


class Generation(Errand):
    """An errand that makes a file. A subclass's `make` gives the bytes, which are checked and left in `data`."""

    def __init__(self, backend: LiteLLM, prompt: str, file_format: str, seconds: int) -> None:
        super().__init__(backend, prompt)
        self.format, self.seconds = file_format, seconds
        self.data = b""

    async def make(self, litellm: Any) -> bytes:
        raise NotImplementedError

    async def work(self, litellm: Any) -> str:
        data = await self.make(litellm)
        self.accepted = True
        if len(data) > MAX_GENERATED_BYTES:
            raise errors.LLMError(f"{self.model} made a file over the limit of 200 MB: ask for less.")
        if not (found := media_type(data)):
            raise errors.LLMError(f"{self.model} returned no picture, sound or video: reword the prompt.")
        self.data = data
        return f"Made {len(data):,} bytes of {found}."

    def token_cost(self, read: int, written: int, output_key: str) -> float | None:
        if "inputCostPerMillion" in self.model_settings:
            return self.backend.info.cost(Usage(read, written))
        rate = self.rate(output_key)
        return None if rate is None else read * (self.rate("input_cost_per_token") or 0.0) + written * rate


class Picture(Generation):
    """Makes one image, priced by the image or by its tokens."""

    def quote(self) -> float | None:
        by_tokens = self.token_cost(text_tokens(self.prompt), _TOKENS_A_PICTURE, "output_cost_per_image_token")
        return self.backend.info.unit_price or by_tokens

    async def make(self, litellm: Any) -> bytes:
        reply = await litellm.aimage_generation(**self.arguments(prompt=self.prompt, drop_params=True) | {"n": 1})
        self.accepted = True
        read, written = (getattr(reply.usage, name, 0) or 0 for name in ("input_tokens", "output_tokens"))
        by_tokens = not self.backend.info.unit_price
        self.usage = Usage(read, written, estimated=by_tokens and not written and bool(self.quote()))
        if by_tokens and written:
            self.settled = self.token_cost(read, written, "output_cost_per_image_token")
        if not reply.data:
            return b""
        first = reply.data[0]
        return base64.b64decode(first.b64_json) if first.b64_json else await self._download(first.url or "")

    async def _download(self, url: str) -> bytes:
        """Some providers answer with a link. It gets no key, and cannot lead into the user's own network."""
        parts, own = urlsplit(url), urlsplit(self.backend.api_base or "")
        safe = parts.netloc == own.netloc or (parts.scheme == "https" and not is_local(url))
        if not safe or not parts.netloc:
            raise errors.LLMError(f"{self.model} gave a link that is not safe to follow: {one_line(url)}")
        client = await http.session()
        data = bytearray()
        async with client.get(url, proxy=http.proxy_for(url), allow_redirects=False) as got:
            if got.status != 200:
                raise errors.LLMError(f"The picture was made, but its link gave status {got.status}: {url}")
            async for piece in got.content.iter_chunked(1 << 20):
                data += piece
                if len(data) > MAX_GENERATED_BYTES:
                    break
        return bytes(data)


class Speech(Generation):
    """Has the prompt read aloud. Its unit of cost is a character."""

    def units(self) -> float:
        return len(self.prompt)

    def quote(self) -> float | None:
        seconds = len(self.prompt) / _CHARACTERS_A_SECOND
        if rate := self.rate("input_cost_per_character"):
            return rate * len(self.prompt)
        if rate := self.rate("output_cost_per_second"):
            return rate * seconds
        return self.token_cost(text_tokens(self.prompt), int(seconds * _TOKENS_A_SECOND), "output_cost_per_audio_token")

    async def make(self, litellm: Any) -> bytes:
        voice = "Kore" if self.provider == "gemini" else "alloy"
        reply = await litellm.aspeech(**self.arguments(input=self.prompt, voice=voice, response_format=self.format))
        self.usage = Usage(estimated=bool(self.quote()) and not self.rate("input_cost_per_character"))
        return bytes(reply.content)


class Video(Generation):
    """Orders a video, and polls the provider until it is ready. Its unit of cost is a second."""

    def __init__(self, backend: LiteLLM, prompt: str, file_format: str, seconds: int) -> None:
        super().__init__(backend, prompt, file_format, seconds)
        self.idle_timeout = max(self.idle_timeout, VIDEO_WAIT_SECONDS)

    def units(self) -> float:
        return self.seconds

    def quote(self) -> float | None:
        rate = self.rate("output_cost_per_video_per_second", "output_cost_per_second_720p", "output_cost_per_second")
        return None if rate is None else rate * self.seconds

    async def make(self, litellm: Any) -> bytes:
        order = self.arguments(prompt=self.prompt) | {"seconds": str(self.seconds)}
        job = await litellm.avideo_generation(**order)
        self.accepted = True
        where = {key: order[key] for key in ("api_base", "api_key", "timeout")}
        where |= {"video_id": job.id, "custom_llm_provider": self.provider}
        wait = FIRST_POLL_SECONDS
        failures = 0
        try:
            # Sooner than the idle timeout, whose error would leave the job out of the ledger.
            async with asyncio.timeout(self.idle_timeout * 0.75):
                while job.status not in ("completed", "failed", "cancelled", "expired"):
                    await asyncio.sleep(wait)
                    wait = min(wait * 2, LONGEST_POLL_SECONDS)
                    try:
                        job = await litellm.avideo_status(**where)
                        failures = 0
                    except Exception as error:
                        failures += 1
                        if failures >= MAX_FAILED_POLLS or not self.explain(error).retryable:
                            raise
                        log.info("Asking after a video failed, and will be tried again: %s", self.explain(error))
                if job.status == "completed":
                    return bytes(await litellm.avideo_content(**where))
        except TimeoutError:
            raise errors.LLMError(f"{self.model} did not finish in time: look for the video at the provider.") from None
        self.accepted = False  # A job that failed is not billed.
        why = one_line(str((job.error or {}).get("message") or job.status))
        raise errors.LLMError(f"{self.model} could not make the video ({why}): reword the prompt.")


GENERATIONS: dict[str, type[Generation]] = {"image": Picture, "audio": Speech, "video": Video}
