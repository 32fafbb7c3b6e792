"""Fetches a checkpoint's files from the Hugging Face Hub, into that library's own cache."""

import logging
from collections.abc import Sequence
from pathlib import Path

from transformer.errors import InputError

log = logging.getLogger(__name__)


def fetch(name: str, patterns: Sequence[str]) -> Path:
    """The folder that holds those of the model's files that match. Offline, the cache serves."""
    import huggingface_hub
    from huggingface_hub import errors

    no_folder = f"{name} is not a folder here"
    try:
        folder = huggingface_hub.snapshot_download(
            name, allow_patterns=list(patterns), ignore_patterns=["*/*"]
        )
    except errors.HFValidationError:
        raise InputError(f"{no_folder}, nor can it be a Hub name, which is owner/model.") from None
    except errors.GatedRepoError:
        raise InputError(f"{name} is gated: accept its terms on the Hub, and log in.") from None
    except errors.RepositoryNotFoundError:
        raise InputError(
            f"{no_folder}, and the Hugging Face Hub has no such model. Check the spelling; "
            "for a private model, set HF_TOKEN."
        ) from None
    except Exception as error:  # The client lets the errors of its HTTP library through.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"{no_folder}, and cannot be fetched from the Hugging Face Hub ({cause}). Check the "
            "name and the network, or download the model elsewhere and give its folder."
        ) from None
    return Path(folder)
