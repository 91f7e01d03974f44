// The camera page. Of each frame, only five classes and their scores come back from the GPU.

import { env, InferenceSession } from "../src/index.js";
import { bar, byId, element, say } from "./dom.js";
import { type Files, onChoice, onDrop } from "./files.js";
import { Frames } from "./frames.js";
import { canvasScreen, copyingScreen } from "./screen.js";
import { loading, onProgress, showRunning } from "./start.js";

const RESNET = "models/resnet/";
const LONGEST_SIDE = 1024; // of a photo on the GPU
const TIMED_FRAMES = 30;
const button = byId<HTMLButtonElement>("camera");
const lit = byId<HTMLInputElement>("lit");
let [session, frames, labels] = [] as unknown as [InferenceSession, Frames, string[]];
let camera: MediaStream | undefined;
let lastTask = Promise.resolve();

/** Runs tasks one at a time, since they share the frame. */
function queue(work: () => Promise<void>): Promise<void> {
  const task = () => (say("problem", ""), work());
  return (lastTask = lastTask.then(task).catch((error) => say("problem", error)));
}

/** Runs the model on a picture, shows the result, and returns the milliseconds that it took. */
async function look(source: ImageBitmap): Promise<number> {
  const start = performance.now();
  frames.take(source);
  const fetches = { scores: null, classes: null, heat: frames.heat };
  const { scores, classes } = await session.run({ pixels: frames.pixels }, fetches);
  const milliseconds = performance.now() - start;
  await frames.draw({ isLit: lit.checked });
  const names = Array.from(classes!.data as BigInt64Array, (number) => labels[Number(number)]!);
  const rows = Array.from(scores!.data as Float32Array, (score, place) =>
    bar(names[place]!, `${(100 * score).toFixed(0)}%`, score),
  );
  byId("best").textContent = names[0]!;
  byId("ranking").replaceChildren(...rows);
  return milliseconds;
}

async function showPhoto(file: Blob, name: string): Promise<void> {
  const whole = await createImageBitmap(file).catch(() => {
    throw new Error(`${name} is no picture that this browser can read.`);
  });
  const resizeWidth = Math.ceil(
    whole.width * Math.min(LONGEST_SIDE / Math.max(whole.width, whole.height), 1),
  );
  const photo = await createImageBitmap(whole, { resizeWidth, resizeQuality: "high" });
  if (!session.stats.dispatches) await look(photo); // the first run waits for the compiler
  const milliseconds = await look(photo);
  const rate = (1000 / milliseconds).toFixed(1);
  say("pace", `${milliseconds.toFixed(1)} ms for ${name}, which is ${rate} frames a second.`);
  for (const bitmap of [whole, photo]) bitmap.close();
}

async function film(): Promise<void> {
  const wanted = { video: { facingMode: "environment" } };
  const stream = await navigator.mediaDevices.getUserMedia(wanted).catch((error) => {
    throw new Error(`The camera cannot be opened: ${error.message}. Choose a photo instead.`);
  });
  const video = element("video", { srcObject: (camera = stream), muted: true, playsInline: true });
  button.textContent = "Stop the camera";
  try {
    await video.play();
    const ends = [performance.now()];
    while (stream.active) {
      const frame = await createImageBitmap(video);
      const milliseconds = await look(frame).finally(() => frame.close());
      ends.push(performance.now());
      ends.splice(0, ends.length - TIMED_FRAMES);
      const rate = (1000 * (ends.length - 1)) / (ends.at(-1)! - ends[0]!);
      say(
        "pace",
        `${rate.toFixed(1)} frames a second. The model takes ${milliseconds.toFixed(1)} ms.`,
      );
      await new Promise(requestAnimationFrame);
    }
  } finally {
    stopCamera();
  }
}

function stopCamera(): void {
  for (const track of camera?.getTracks() ?? []) track.stop();
  camera = undefined;
  button.textContent = "Start the camera";
}

function choose(files: Files): void {
  const [file] = files.values();
  stopCamera();
  void queue(() => showPhoto(file!, file!.name));
}

await loading(async () => {
  session = await InferenceSession.create(`${RESNET}export/model.json`, { onProgress });
  labels = await (await fetch(`${RESNET}labels.json`)).json();
  const [device, screen] = [
    await env.webgpu.device,
    session.adapter!.isSoftware ? copyingScreen : canvasScreen,
  ];
  frames = new Frames(device, screen(device, byId("view")));
  say("status", "Compiling shaders…");
  await queue(async () => showPhoto(await (await fetch("cat.png")).blob(), "the sample"));
  showRunning("ResNet-18", session);
  onDrop(byId("stage"), choose);
  onChoice(byId("files"), choose);
  lit.addEventListener("change", () => camera || frames.draw({ isLit: lit.checked }));
  button.addEventListener("click", () => (camera ? stopCamera() : queue(film)));
  button.disabled = byId<HTMLInputElement>("files").disabled = false;
});
