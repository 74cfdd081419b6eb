// A transpose of 32-bit elements by xor shuffles, with no workgroup memory.
//
// A team of 8 lanes owns an 8 x 8 block, and lane i reads row i: together they go down a's columns.
// Each of three stages swaps one bit of the lane's number with that bit of the register's, which
// leaves column j in lane j. A subgroup of 4 skips the last stage, and its lanes store the elements
// that they then hold. In place, TILES is 2: a team moves the mirror block as well.

alias Line = array<u32, 8>;

fn transposed(given: Line, thread: Thread) -> Line {
    var line = given;
    for (var stage = 0; stage < 3; stage++) { // unrolled
        const BIT = 1u << u32(stage);
        if BIT < thread.lanes {
            let is_upper = (thread.lane & BIT) != 0;
            for (var pair = 0; pair < 4; pair++) { // unrolled
                const LOW = u32(pair) / BIT * 2 * BIT + u32(pair) % BIT;
                let got = from_lane_xor(select(line[LOW + BIT], line[LOW], is_upper), BIT);
                line[LOW] = select(line[LOW], got, is_upper);
                line[LOW + BIT] = select(got, line[LOW + BIT], is_upper);
            }
        }
    }
    return line;
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    thread: Thread,
) {
    let team = group_number(group, grid) * (THREADS / 8) + thread_number(thread) / 8;
    let block = block_at(team, 8, 8);
    let member = i32(thread_number(thread) % 8);
    let corners = array(vec2(block.row, block.column), vec2(block.column, block.row));
    let moves = array(
        block.exists && (TILES == 1 || block.row <= block.column),
        block.exists && block.row < block.column,
    );

    var lines: array<Line, TILES>;
    for (var t = 0; t < TILES; t++) { // unrolled
        if moves[t] {
            let start = address(work.a, block.index, min(corners[t].x + member, work.m - 1), 0);
            for (var j = 0; j < 8; j++) { // unrolled
                lines[t][j] = a_load(start + min(corners[t].y + j, work.n - 1) * work.a.n);
            }
        }
    }
    if TILES == 2 {
        storageBarrier(); // the whole team has read before any of it writes
    }

    let swapped = i32(min(thread.lanes, 8)) - 1;
    for (var t = 0; t < TILES; t++) { // unrolled
        let line = transposed(lines[t], thread);
        for (var r = 0; r < 8; r++) { // unrolled
            let row = corners[t].x + ((r & swapped) | (member & ~swapped));
            let column = corners[t].y + ((member & swapped) | (r & ~swapped));
            if moves[t] && row < work.m && column < work.n {
                c_store(address(work.c, block.index, row, column), line[r]);
            }
        }
    }
}
