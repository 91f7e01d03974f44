// The chat page.

import { byId, element, say } from "./dom.js";
import { type Folder, type LanguageModel, type Message, openFolder } from "./language.js";
import { loading, showAdapter } from "./start.js";

const SHIPPED = "models/chat/";
const field = byId<HTMLInputElement>("message");
const send = byId<HTMLButtonElement>("send");
const chooser = byId<HTMLInputElement>("files");
const transcript = byId("transcript");
let model: LanguageModel | undefined;
let messages: Message[] = [];
let answering: AbortController | undefined;

function restart(): void {
  answering?.abort();
  messages = [];
  transcript.replaceChildren();
}

async function open(folder: Folder): Promise<void> {
  restart();
  send.disabled = chooser.disabled = true;
  say("status", "Reading the model…");
  await model?.session.release();
  model = await openFolder(folder).finally(() => (chooser.disabled = false));
  showAdapter(model.session);
  send.disabled = false;
}

async function ask(question: string, signal: AbortSignal): Promise<void> {
  const conversation = messages; // a restart replaces `messages` while this is answered
  const asked: Message = { role: "user", content: question };
  const reply = element("li", { className: "assistant" });
  transcript.append(element("li", { className: "user" }, question), reply);
  say("pace", "Reading the prompt…");
  let count = 0;
  let firstTokenTime = 0;
  for await (const text of model!.answer([...conversation, asked], signal)) {
    reply.textContent = text;
    reply.scrollIntoView({ block: "nearest" });
    count += 1;
    if (count === 1) firstTokenTime = performance.now();
    const rate = (1000 * (count - 1)) / (performance.now() - firstTokenTime);
    say("pace", count > 1 ? `${count} tokens, ${rate.toFixed(1)} a second.` : "");
  }
  conversation.push(asked, { role: "assistant", content: reply.textContent });
}

byId("asking").addEventListener("submit", async (event) => {
  event.preventDefault();
  const question = field.value.trim();
  if (answering) return answering.abort(); // the button now says "Stop"
  if (!question) return;
  answering = new AbortController();
  field.value = "";
  send.textContent = "Stop";
  await ask(question, answering.signal).catch((error) => say("pace", error));
  answering = undefined;
  send.textContent = "Send";
});
byId("restart").addEventListener("click", restart);
chooser.addEventListener("change", () => {
  const files = [...chooser.files!];
  if (files.length) void loading(() => open(new Map(files.map((file) => [file.name, file]))));
});

await loading(async () => {
  const names: string[] = await (await fetch(`${SHIPPED}index.json`)).json();
  if (!names.length) return say("status", "Choose a language model's folder to begin.");
  await open(new Map(names.map((name) => [name, SHIPPED + encodeURIComponent(name)])));
});
