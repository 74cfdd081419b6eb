// A product with k up to SIDE, in registers: tiny batches, tall times tiny, and low-rank updates.
//
// A team of SIDE lanes owns ROWS x SIDE results. Lane j keeps its column of b. It loads term j of
// four rows of a, and shuffles bring it the other terms, so the team reads each element once.
// Where a subgroup is smaller than a team, each lane reads those terms for itself.

// Term `term` of four rows from `row` on, or zeros if there is no such term.
fn terms_of(start: i32, row: i32, term: i32) -> vec4<Sum> {
    let at = start + row * work.a.m + term * work.a.k;
    return marked(a_quad(at, work.a.m, select(0, work.m - row, term < work.k)));
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    thread: Thread,
) {
    const TEAMS = THREADS / u32(SIDE);
    let team = group_number(group, grid) * TEAMS + thread_number(thread) / u32(SIDE);
    let j = i32(thread_number(thread) % u32(SIDE));
    let block = block_at(team, ROWS, SIDE);
    let own_column = block.column + j;
    let a_start = address(work.a, block.index, 0, 0);
    let b_start = address(work.b, block.index, 0, min(own_column, work.n - 1));

    var column: array<vec4<Sum>, QUADS>;
    for (var i = 0; i < QUADS; i++) { // unrolled
        column[i] = marked(b_quad(b_start + 4 * i * work.b.k, work.b.k, work.k - 4 * i));
    }

    // Every lane takes every turn, since a shuffle needs the lane that it reads from.
    for (var done = 0; done < min(ROWS, work.m); done += 4) {
        let row = block.row + done;
        let at = address(work.c, block.index, row, own_column);
        let rows = select(0, work.m - row, block.exists && own_column < work.n);
        var sums = vec4<Sum>();
        for (var i = 0; i < 4; i++) { // unrolled
            if i < rows {
                sums[i] = marked_start(at + i * work.c.m);
            }
        }
        if thread.lanes >= u32(SIDE) {
            let own = terms_of(a_start, row, j);
            for (var term = 0; term < SIDE; term++) { // unrolled
                let terms = subgroupShuffle(own, thread.lane - u32(j) + u32(term));
                sums = multiply_add(terms, vec4(column[term / 4][term % 4]), sums);
            }
        } else {
            for (var term = 0; term < work.k; term++) {
                let factor = marked(vec4(b_number(b_start + term * work.b.k)));
                sums = multiply_add(terms_of(a_start, row, term), factor, sums);
            }
        }
        for (var i = 0; i < 4; i++) { // unrolled
            if i < rows && is_spoilt(sums[i]) {
                sum_again(block.index, row + i, own_column, 0);
            } else if i < rows {
                finish(at + i * work.c.m, sums[i]);
            }
        }
    }
}
