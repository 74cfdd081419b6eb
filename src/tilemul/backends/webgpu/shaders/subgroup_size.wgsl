@group(0) @binding(0) var<storage, read_write> found: u32;

@compute @workgroup_size(256)
fn main(@builtin(local_invocation_index) thread: u32, @builtin(subgroup_size) lanes: u32) {
    if thread == 0 {
        found = lanes;
    }
}
