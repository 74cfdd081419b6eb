// Adds up the k partial results in a, in order, and finishes the sum. A thread owns one element.

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    let result = block_at(group_number(group, grid) * THREADS + thread, 1, 1);
    if result.exists {
        let first = address(work.a, result.index, result.row, result.column);
        var sum = Sum();
        for (var part = 0; part < work.k; part++) {
            let value = a_number(first + part * work.a.k);
            let added = careful_multiply_add(value, Sum(1), sum);
            sum = select(added, value, part == 0); // one part keeps its bits, even -0
        }
        finish(address(work.c, result.index, result.row, result.column), sum);
    }
}
