# The Trainer of transformers stops to evaluate and to save. Its first evaluation compiles kernels.
# expect: quiet
# needs: alone
# timeout: 120s
import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, PrinterCallback, Trainer, TrainingArguments

from harness import take_turn

take_turn()
model = GPT2LMHeadModel(GPT2Config(vocab_size=500, n_embd=64, n_layer=1, n_head=2))
texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(500, (1000, 32))]
with tempfile.TemporaryDirectory() as folder:
    settings = TrainingArguments(
        folder,
        num_train_epochs=3,
        eval_strategy="epoch",
        save_steps=170,
        bf16=True,
        dataloader_num_workers=2,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = Trainer(model, settings, train_dataset=texts, eval_dataset=texts[:400])
    trainer.remove_callback(PrinterCallback)
    print("steps:", trainer.train().global_step)
