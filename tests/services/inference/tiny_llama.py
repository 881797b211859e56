"""A Llama that trains in seconds on a GPU, and transformers as the judge of what it says.

It answers six letters with the same letters backwards and a tick, and `count` with endless digits.
Its shape is SmolLM2-135M's but for the depth: grouped heads, tied embeddings and bfloat16.
"""

import random
import string

import tokenizers
import torch
import transformers

CONTEXT = 3000
TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role[0] }}{{ message.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>a{% endif %}"
)


def train(folder):
    torch.manual_seed(0)
    chance = random.Random(0)
    tokenizer = _byte_tokenizer()
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=3,
        num_attention_heads=9,
        num_key_value_heads=3,
        max_position_embeddings=CONTEXT,
        rope_parameters={"rope_type": "default", "rope_theta": 100000.0},
        tie_word_embeddings=True,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = transformers.LlamaForCausalLM(config).cuda()
    steps = 800
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=steps)
    for step in range(steps):
        long = step % 4 == 0
        examples = [
            _example(chance, CONTEXT - 200 if long else 30) for _ in range(8 if long else 64)
        ]
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(**_batch(tokenizer, examples)).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


class Reference:
    def __init__(self, folder):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self.model.cuda()

    def prompt_ids(self, prompt):
        messages = [{"role": "system", "content": prompt.system}] if prompt.system else []
        messages += [vars(turn) for turn in prompt.turns]
        return self.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=False
        )

    def greedy(self, prompt):
        """The reply, and the least lead that any of its tokens had over the runner-up."""
        ids = torch.tensor([self.prompt_ids(prompt)]).cuda()
        output = self.model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            max_new_tokens=prompt.max_tokens,
            output_logits=True,
            return_dict_in_generate=True,
        )
        best = torch.cat(output.logits).topk(2).values
        text = self.tokenizer.decode(output.sequences[0, ids.shape[1] :], skip_special_tokens=True)
        return text, (best[:, 0] - best[:, 1]).min().item()


def _byte_tokenizer():
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    vocabulary = {byte: id for id, byte in enumerate(sorted(byte_level.alphabet()))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )


def _example(chance, longest_system):
    system = f"<s>s{'.' * chance.randint(1, longest_system)}</s>" if chance.random() < 0.7 else ""
    if chance.random() < 0.1:
        digits = string.digits * (longest_system // 10 + 1)
        return "<s>ucount</s><s>a", digits
    word = "".join(chance.choices(string.ascii_lowercase, k=6))
    return f"{system}<s>u{word}</s><s>a", f"{word[::-1]} ✓</s>"


def _batch(tokenizer, examples):
    pairs = [[tokenizer.encode(text) for text in example] for example in examples]
    inputs = [torch.tensor(question + answer) for question, answer in pairs]
    labels = [torch.tensor([-100] * len(question) + answer) for question, answer in pairs]
    pad = torch.nn.utils.rnn.pad_sequence
    return {
        "input_ids": pad(inputs, batch_first=True).cuda(),
        "labels": pad(labels, batch_first=True, padding_value=-100).cuda(),
    }
