// Elementwise work, gathers and copies that no other kernel can take on.
// An invocation computes four neighbouring elements of the flat output; `store` does all of it.

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let i = (flat(group) * 64u + local) * 4u;
    if (i < {{ N }}) { store(i); }
}
