// Threads that trade values by shuffles. A subgroup has 4 to 128 lanes, and the driver may pick the
// number anew for each pipeline, so shaders read it.

struct Thread {
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) lanes: u32,
    @builtin(subgroup_invocation_id) lane: u32,
}

// Unlike local_invocation_index, this is sure to count along each subgroup.
fn thread_number(thread: Thread) -> u32 {
    return thread.subgroup * thread.lanes + thread.lane;
}

fn lanes(thread: Thread) -> u32 {
    return thread.lanes;
}

fn from_lane_xor(value: u32, distance: u32) -> u32 {
    return subgroupShuffleXor(value, distance);
}
