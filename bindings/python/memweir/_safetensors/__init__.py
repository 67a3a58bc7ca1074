"""Model files in the safetensors format."""

from memweir._safetensors.load import Checkpoint, load_safetensors

__all__ = ["Checkpoint", "load_safetensors"]
