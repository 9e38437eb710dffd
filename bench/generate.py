"""Generates token by token with a small Llama, which is bound by its launches."""

from collections.abc import Callable

import torch
import transformers

TOKENS = 4


def generator() -> Callable[[], None]:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=4096,
        hidden_size=512,
        intermediate_size=1376,
        num_hidden_layers=8,
        num_attention_heads=8,
        bos_token_id=None,
        eos_token_id=None,
    )
    model = transformers.LlamaForCausalLM(config).to("cuda", torch.bfloat16).eval()
    prompt = torch.randint(config.vocab_size, (1, 16), device="cuda")

    def answer() -> None:
        model.generate(prompt, max_new_tokens=TOKENS, do_sample=False)

    return answer
