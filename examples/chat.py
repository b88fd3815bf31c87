"""Chats with a small language model, which is packaged on the first run and needs no PyTorch afterwards.

    python examples/chat.py [FOLDER]

Type a line at each prompt, and Ctrl-D to end.
"""

import sys
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import braze

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_LENGTH, LONGEST_REPLY = 2048, 256


def make_package(folder: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    print(f"Packaging {CHECKPOINT} into {folder} ...", file=sys.stderr)
    AutoTokenizer.from_pretrained(CHECKPOINT).save_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(CHECKPOINT, dtype=torch.float32)
    braze.package_decoder(model, folder / "model.brz", max_length=MAX_LENGTH, quantize="int8")


class Chat:
    def __init__(self, folder: Path) -> None:
        self.model = braze.load(folder / "model.brz")
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        # What the user types stays text, even if it spells a special token.
        self.tokenizer.encode_special_tokens = True
        self.start, self.end = map(self.tokenizer.token_to_id, ("<|im_start|>", "<|im_end|>"))
        self.system = self.turn("system", "You are a helpful assistant.")
        self.exchanges: list[list[int]] = []

    def turn(self, role: str, text: str) -> list[int]:
        return [self.start, *self.encode(f"{role}\n{text}"), self.end, *self.encode("\n")]

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def answer(self, question: str) -> None:
        asked = self.turn("user", question)
        latest = [*asked, self.start, *self.encode("assistant\n")]
        room = MAX_LENGTH - LONGEST_REPLY - len(self.system) - len(latest)
        if room < 0:
            print(f"That is {-room} tokens too long.")
            return
        while sum(map(len, self.exchanges)) > room:
            del self.exchanges[0]
        prompt = [token for part in (self.system, *self.exchanges, latest) for token in part]
        stream = DecodeStream(skip_special_tokens=True)

        def show(token: int) -> None:
            print(stream.step(self.tokenizer, token) or "", end="", flush=True)

        ids = self.model.generate(
            prompt, max_new_tokens=LONGEST_REPLY, temperature=0.4, top_p=0.9, on_token=show
        )
        print()
        self.exchanges.append(asked + self.turn("assistant", self.tokenizer.decode(ids[len(prompt) :])))


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build/chat")
    if not (folder / "model.brz").exists():
        make_package(folder)
    chat = Chat(folder)
    try:
        while True:
            chat.answer(input("> "))
    except (EOFError, KeyboardInterrupt):
        print()


if __name__ == "__main__":
    main()
