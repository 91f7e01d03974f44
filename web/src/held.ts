import type { Channel } from "./channel.js";
import type { Call } from "./python.js";

const forgotten = new FinalizationRegistry<[Channel, number]>(([channel, target]) => {
  void channel.call({ method: "release", target });
});

/** An object that Python holds, until it is released or this is collected. */
export class Held {
  isReleased = false;

  constructor(
    readonly channel: Channel,
    readonly target: number,
  ) {
    forgotten.register(this, [channel, target], this);
  }

  call<T>(method: Call["method"], request?: object): Promise<T> {
    return this.channel.call<T>({ method, target: this.target, request });
  }

  /** Calls that are already queued still see it. */
  async release(): Promise<void> {
    if (this.isReleased) return;
    this.isReleased = true;
    forgotten.unregister(this);
    await this.call("release");
  }
}
