"""A conversation with a language model: python examples/chat.py MODEL_DIR"""

import sys

from tokenizers.decoders import DecodeStream
from transformers import AutoTokenizer

import pyweb

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
session = pyweb.InferenceSession(f"{sys.argv[1]}/model.onnx", device="webgpu")
messages, conversation = [], pyweb.Conversation()  # which keeps the cache between turns
print("Type a message, or Ctrl-D to end.", file=sys.stderr)
for line in sys.stdin:
    messages.append({"role": "user", "content": line.strip()})
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    stream, answer = DecodeStream(skip_special_tokens=True), ""
    for token in pyweb.generate(
        session, ids, stop=tokenizer.eos_token_id, conversation=conversation
    ):
        text = stream.step(tokenizer.backend_tokenizer, token) or ""
        print(text, end="", flush=True)
        answer += text
    print()
    messages.append({"role": "assistant", "content": answer})
