"""A conversation with a language model: python examples/chat.py MODEL"""

import sys

import pyweb

model = pyweb.LanguageModel(sys.argv[1], device="webgpu")  # which keeps its cache between turns
messages = []
print("Type a message, or Ctrl-D to end.", file=sys.stderr)
for line in sys.stdin:
    messages.append({"role": "user", "content": line.strip()})
    answer = model.chat(messages)
    for piece in answer:
        print(piece, end="", flush=True)
    print()
    messages.append({"role": "assistant", "content": answer.text})
