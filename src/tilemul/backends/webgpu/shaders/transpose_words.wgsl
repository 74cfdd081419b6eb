// transpose_tiled.wgsl for narrow elements, where a's columns and c's rows all start on words.
//
// Threads read and write whole words. Workgroup memory holds the words as they were read, and each
// word of the result takes one element from each of PER_WORD neighbouring columns.

const WORDS = SIDE / PER_WORD; // in a row or a column of the tile
const PITCH = WORDS + 1;
const LINES = i32(THREADS) / WORDS; // that the workgroup moves in one turn

var<workgroup> held: array<u32, SIDE * PITCH>;

// The columns that neighbouring threads read at once lie next to each other, so in different banks.
fn spot(column: u32, word: u32) -> u32 {
    return (column % C_PER_WORD * u32(WORDS) + column / C_PER_WORD) * u32(PITCH) + word;
}

fn element(row: u32, column: u32) -> u32 {
    return (held[spot(column, row / C_PER_WORD)] >> (row % C_PER_WORD * C_BITS)) & C_MASK;
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    let tile = block_at(group_number(group, grid), SIDE, SIDE);
    if !tile.exists {
        return;
    }
    let word = thread % u32(WORDS);
    let along = i32(word) * PER_WORD;
    let line = i32(thread / u32(WORDS));

    let start = address(work.a, tile.index, min(tile.row + along, work.m - 1), 0);
    for (var turn = 0; turn < TURNS; turn++) { // unrolled
        let j = line + turn * LINES;
        let at = start + min(tile.column + j, work.n - 1) * work.a.n;
        held[spot(u32(j), word)] = a_words[u32(at) / C_PER_WORD];
    }
    workgroupBarrier();

    let room = work.n - tile.column - along;
    for (var turn = 0; turn < TURNS; turn++) { // unrolled
        let i = line + turn * LINES;
        if tile.row + i < work.m && room > 0 {
            let at = address(work.c, tile.index, tile.row + i, tile.column + along);
            var bits = 0u;
            for (var j = 0; j < PER_WORD; j++) { // unrolled
                bits |= element(u32(i), u32(along + j)) << (u32(j) * C_BITS);
            }
            if room >= PER_WORD {
                c_store_word(at, bits);
            } else {
                c_store_part(at, bits, (1u << (u32(room) * C_BITS)) - 1);
            }
        }
    }
}
