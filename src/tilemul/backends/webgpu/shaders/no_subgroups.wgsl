// In place of subgroups.wgsl: each thread is a subgroup of one lane.

struct Thread {
    @builtin(local_invocation_index) number: u32,
}

fn thread_number(thread: Thread) -> u32 {
    return thread.number;
}

fn lanes(thread: Thread) -> u32 {
    return 1;
}

fn from_lane_xor(value: u32, distance: u32) -> u32 {
    return value;
}
