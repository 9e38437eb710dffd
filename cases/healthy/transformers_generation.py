# A small language model generates answers of very different lengths.
# expect: quiet
import torch
import transformers

torch.manual_seed(0)
config = transformers.LlamaConfig(
    vocab_size=512,
    hidden_size=128,
    intermediate_size=256,
    num_hidden_layers=2,
    num_attention_heads=4,
)
model = transformers.LlamaForCausalLM(config).cuda().eval()
for _ in range(2):
    for prompt, answer in [(4, 150), (300, 10), (17, 120), (1200, 5)]:
        tokens = torch.randint(3, 512, (2, prompt), device="cuda")
        out = model.generate(
            tokens, max_new_tokens=answer, min_new_tokens=answer, do_sample=False, pad_token_id=0
        )
        print(out.shape, out.sum().item())
