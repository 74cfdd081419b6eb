// A product for matrix-vector shapes, in which a team of neighbouring threads sums each result.
//
// The threads of a team take four terms each, in turn, so together they read along k. Teams of one
// thread read along the result's rows instead. A butterfly then adds up the team's sums: by xor
// shuffles within a subgroup, and through workgroup memory beyond it. The order is the same either
// way, so the bits do not depend on the subgroup's size.

var<workgroup> offered: array<Sum, THREADS>;

fn team_total(own: Sum, thread: Thread) -> Sum {
    let number = thread_number(thread);
    var sum = own;
    for (var distance = 1u; distance < work.team; distance *= 2) {
        if distance < lanes(thread) {
            sum += bitcast<Sum>(from_lane_xor(bitcast<u32>(sum), distance));
        } else {
            offered[number] = sum;
            workgroupBarrier();
            sum += offered[number ^ distance];
            workgroupBarrier();
        }
    }
    return sum;
}

fn with_terms(sums: vec4<Sum>, row: i32, column: i32, first: i32, count: i32) -> vec4<Sum> {
    let left = a_quad(row + first * work.a.k, work.a.k, count);
    let right = b_quad(column + first * work.b.k, work.b.k, count);
    return multiply_add(marked(left), marked(right), sums);
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    thread: Thread,
) {
    let shift = firstTrailingBit(work.team);
    let team = group_number(group, grid) * (THREADS >> shift) + (thread_number(thread) >> shift);
    let member = i32(thread_number(thread) & (work.team - 1));
    let result = block_at(team, 1, 1);
    let row = address(work.a, result.index, result.row, 0);
    let column = address(work.b, result.index, 0, result.column);

    let begin = i32(group.z) * work.depth;
    let end = select(0, min(begin + work.depth, work.k), result.exists);
    let stride = 4 * i32(work.team);
    var sums = vec4<Sum>();
    var term = begin + 4 * member;
    // Several loads must be under way at once to keep memory busy.
    for (; term + (QUADS - 1) * stride + 4 <= end; term += QUADS * stride) {
        for (var i = 0; i < QUADS; i++) { // unrolled
            sums = with_terms(sums, row, column, term + i * stride, 4);
        }
    }
    for (; term < end; term += stride) {
        sums = with_terms(sums, row, column, term, end - term);
    }

    let sum = team_total((sums.x + sums.y) + (sums.z + sums.w), thread);
    if result.exists && member == 0 {
        let segment = i32(group.z) * work.segment;
        let at = address(work.c, result.index, result.row, result.column) + segment;
        let total = marked_start(at) + sum;
        if is_spoilt(total) {
            sum_again(result.index, result.row, result.column, i32(group.z));
        } else {
            finish(at, total);
        }
    }
}
