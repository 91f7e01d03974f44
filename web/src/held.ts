import type { Channel } from "./channel.js";
import type { Call } from "./python.js";

const finalizers = new FinalizationRegistry<[Channel, number]>(([channel, target]) => {
  void channel.call({ method: "release", target });
});

/** A handle to an object that Python keeps until the handle is released or garbage-collected. */
export class Held {
  isReleased = false;

  constructor(
    readonly channel: Channel,
    readonly target: number,
  ) {
    finalizers.register(this, [channel, target], this);
  }

  call<T>(method: Call["method"], request?: object): Promise<T> {
    return this.channel.call<T>({ method, target: this.target, request });
  }

  /** Lets Python drop the object, after the calls that are already queued. */
  async release(): Promise<void> {
    if (this.isReleased) return;
    this.isReleased = true;
    finalizers.unregister(this);
    await this.call("release");
  }
}
