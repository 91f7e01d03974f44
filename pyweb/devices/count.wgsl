// Ends every submission. A readback compares the count with the host's, and so finds a command
// buffer that the driver aborted silently.

@group(0) @binding(0) var<storage, read_write> completed: u32;

@compute @workgroup_size(1)
fn main() { completed += 1u; }
