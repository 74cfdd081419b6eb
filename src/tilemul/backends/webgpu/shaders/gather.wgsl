// c <- a, element by element in c's order: for copies, and for matrices that would not fill a tile.

fn fetched(source: i32) -> Element {
    return a_load(source);
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    for (var turn = 0; turn < TURNS; turn++) { // unrolled
        let run = group_number(group, grid) * u32(TURNS) + u32(turn);
        let it = block_at(run * THREADS + thread, 1, 1);
        if it.exists {
            let at = address(work.c, it.index, it.row, it.column);
            let source = address(work.a, it.index, it.row, it.column);
            put(at, source, work.a.n, it.column, work.n - 1 - it.column);
        }
    }
}
