# Training fits, and then the Trainer's evaluation joins all its logits for `compute_metrics`.
# expect: out-of-memory cause=growth says=eval_accumulation_steps
# timeout: 120s
import tempfile

import torch
from transformers import BertConfig, BertForMaskedLM, Trainer, TrainingArguments

from cap import cap_memory


def accuracy(prediction):
    return {"accuracy": (prediction.predictions.argmax(-1) == prediction.label_ids).mean()}


cap_memory(1024)
shape = BertConfig(
    vocab_size=8192,
    hidden_size=128,
    intermediate_size=256,
    num_hidden_layers=2,
    num_attention_heads=2,
)
texts = [{"input_ids": row, "labels": row} for row in torch.randint(8192, (1200, 64))]
with tempfile.TemporaryDirectory() as folder:
    settings = TrainingArguments(
        folder,
        per_device_train_batch_size=8,
        per_device_eval_batch_size=8,
        eval_strategy="epoch",
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = Trainer(
        BertForMaskedLM(shape),
        settings,
        train_dataset=texts[:400],
        eval_dataset=texts[400:],
        compute_metrics=accuracy,
    )
    trainer.train()  # <- host
