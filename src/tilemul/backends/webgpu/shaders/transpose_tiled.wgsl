// A transpose through workgroup memory: c <- a, where a lies along columns and c along rows.
//
// A workgroup reads a SIDE x SIDE tile down its columns and writes it along its rows, so both go
// along memory. A spare element in each row of the tile keeps a column's elements in different
// banks. In place, TILES is 2: the workgroup above the diagonal moves the mirror tile as well.

const PITCH = SIDE + 1;
const LINES = i32(THREADS) / SIDE; // that the workgroup moves in one turn

var<workgroup> held: array<Element, TILES * SIDE * PITCH>;

fn fetched(source: i32) -> Element {
    return held[u32(source)];
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    let tile = block_at(group_number(group, grid), SIDE, SIDE);
    if !tile.exists || (TILES == 2 && tile.row > tile.column) {
        return;
    }
    let corners = array(vec2(tile.row, tile.column), vec2(tile.column, tile.row));
    let along = i32(thread % u32(SIDE));
    let line = i32(thread / u32(SIDE));

    // Past an edge, the edge is read again: without branches, all loads are under way at once.
    for (var t = 0; t < TILES; t++) { // unrolled
        let start = address(work.a, tile.index, min(corners[t].x + along, work.m - 1), 0);
        for (var turn = 0; turn < TURNS; turn++) { // unrolled
            let j = line + turn * LINES;
            let column = min(corners[t].y + j, work.n - 1);
            held[(t * SIDE + along) * PITCH + j] = a_load(start + column * work.a.n);
        }
    }
    if TILES == 2 {
        storageBarrier();
    }
    workgroupBarrier();

    for (var t = 0; t < TILES; t++) { // unrolled
        let after = min(SIDE, work.n - corners[t].y) - 1 - along;
        let start = address(work.c, tile.index, corners[t].x, corners[t].y + along);
        if after >= 0 && (t == 0 || tile.row != tile.column) {
            for (var turn = 0; turn < TURNS; turn++) { // unrolled
                let i = line + turn * LINES;
                if corners[t].x + i < work.m {
                    put(start + i * work.c.m, (t * SIDE + i) * PITCH + along, 1, along, after);
                }
            }
        }
    }
}
