# Under the Trainer of transformers, a pad token was added and the embeddings were not resized.
# expect: device-assert says="`embedding` ← modeling_llama.py" says="the assert `"
# needs: alone
# timeout: 120s
import tempfile

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

PAD = 512
sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=PAD, num_hidden_layers=2, **sizes))
tokens = torch.randint(PAD, (160, 32))
tokens[100, -4:] = PAD
texts = [{"input_ids": ids, "labels": ids.masked_fill(ids == PAD, -100)} for ids in tokens]
with tempfile.TemporaryDirectory() as folder:
    settings = TrainingArguments(folder, report_to=[], disable_tqdm=True)
    Trainer(model, settings, train_dataset=texts).train()  # <- host
