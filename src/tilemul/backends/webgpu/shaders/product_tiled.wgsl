// A product tiled in workgroup memory and blocked in registers.
//
// A workgroup owns SIDE x SIDE results, and takes DEPTH terms a turn. Its threads form a 16 x 16
// square. Each owns SPANS x SPANS blocks of 4 x 4 results, 64 rows and columns apart.
//
// A line is a row of a or a column of b. For each term, workgroup memory holds the tile's lines in
// vectors of four. Some threads each bring a 4 x 4 block of a, and as many a block of b. They
// fetch the next turn's while this one's are multiplied.
//
// Each result is one chain of multiply-adds in the order of k, whatever the tile and the layout.

const SIDE = 64 * SPANS;
const QUADS = u32(SIDE / 4);              // of lines, in a tile
const CARRIERS = QUADS * u32(DEPTH / 4);  // threads that bring each operand

var<workgroup> tiles: array<vec4<Sum>, 2 * QUADS * u32(DEPTH)>;

// The xor sends threads that bring different terms of the same lines to different banks.
fn spot(operand: u32, term: u32, quad: u32) -> u32 {
    return (operand * u32(DEPTH) + term) * QUADS + (quad ^ (term / 4 * 2));
}

// A thread's block of an operand. It is read along the axis that is the closer in memory.
struct Load {
    operand: u32, // 0 for a, 1 for b, and more for threads that bring nothing
    along_k: bool,
    quad: u32,
    term: i32,
    lines: i32,   // left in the matrix, from the block's first
    start: i32,
    line_step: i32,
    k_step: i32,
}

fn load_for(thread: u32, tile: Block) -> Load {
    let operand = thread / CARRIERS;
    let is_b = operand == 1;
    let number = thread % CARRIERS;
    let along_k = select(work.a_along_k, work.b_along_k, is_b) != 0;
    let quad = select(number % QUADS, number / u32(DEPTH / 4), along_k);
    let term = 4 * i32(select(number / QUADS, number % u32(DEPTH / 4), along_k));
    let line = select(tile.row, tile.column, is_b) + 4 * i32(quad);
    return Load(
        operand, along_k, quad, term,
        select(work.m, work.n, is_b) - line,
        select(address(work.a, tile.index, line, 0), address(work.b, tile.index, 0, line), is_b),
        select(work.a.m, work.b.n, is_b),
        select(work.a.k, work.b.k, is_b),
    );
}

fn fetch(load: Load, first: i32, end: i32) -> array<vec4<Sum>, 4> {
    let at = load.start + (first + load.term) * load.k_step;
    let terms = end - first - load.term;
    // Along a quad, and from one quad to the next.
    var steps = vec2(load.line_step, load.k_step);
    var left = vec2(load.lines, terms);
    if load.along_k {
        steps = steps.yx;
        left = left.yx;
    }
    var quads: array<vec4<Sum>, 4>;
    if load.operand == 0 {
        for (var i = 0; i < 4; i++) { // unrolled
            quads[i] = a_quad(at + i * steps.y, steps.x, select(0, left.x, i < left.y));
        }
    } else if load.operand == 1 {
        for (var i = 0; i < 4; i++) { // unrolled
            quads[i] = b_quad(at + i * steps.y, steps.x, select(0, left.x, i < left.y));
        }
    }
    return quads;
}

// Whole vectors only: on Metal, a write to one component may rewrite the others.
fn share(load: Load, quads: array<vec4<Sum>, 4>) {
    if load.operand < 2 {
        for (var i = 0; i < 4; i++) { // unrolled
            let turned = vec4(quads[0][i], quads[1][i], quads[2][i], quads[3][i]);
            let lines = marked(select(quads[i], turned, load.along_k));
            tiles[spot(load.operand, u32(load.term + i), load.quad)] = lines;
        }
    }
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
    // 32 neighbours form 4 rows of 8, so that each of their reads meets every bank once at most.
    let x = (thread & 7) | ((thread >> 2) & 8);
    let y = ((thread >> 3) & 3) | ((thread >> 4) & 12);
    let row = tile.row + 4 * i32(y);
    let column = tile.column + 4 * i32(x);
    let corner = address(work.c, tile.index, row, column) + i32(group.z) * work.segment;
    let room = vec2(work.m - row, work.n - column);

    var sums: array<array<vec4<Sum>, SPANS>, ROWS>;
    if RESUMES {
        for (var i = 0; i < ROWS; i++) { // unrolled
            for (var j = 0; j < ROWS; j++) { // unrolled
                let place = min(vec2(i / 4 * 64 + i % 4, j / 4 * 64 + j % 4), room - 1);
                sums[i][j / 4][j % 4] = marked_start(corner + place.x * work.c.m + place.y * work.c.n);
            }
        }
    }

    let load = load_for(thread, tile);
    let begin = i32(group.z) * work.depth;
    let end = min(begin + work.depth, work.k);
    var next: array<vec4<Sum>, 4>;
    // The first turn only fetches.
    for (var first = begin; first < end + DEPTH; first += DEPTH) {
        next = fetch(load, first, end);
        if first > begin {
            for (var term = 0; term < DEPTH; term++) { // unrolled
                var across: array<vec4<Sum>, SPANS>;
                for (var j = 0; j < SPANS; j++) { // unrolled
                    across[j] = tiles[spot(1, u32(term), x) + 16 * u32(j)];
                }
                for (var span = 0; span < SPANS; span++) { // unrolled
                    let down = tiles[spot(0, u32(term), y) + 16 * u32(span)];
                    for (var i = 0; i < 4; i++) { // unrolled
                        const R = 4 * span + i;
                        for (var j = 0; j < SPANS; j++) { // unrolled
                            sums[R][j] = multiply_add(vec4(down[i]), across[j], sums[R][j]);
                        }
                    }
                }
            }
        }
        workgroupBarrier();
        share(load, next);
        workgroupBarrier();
    }

    var spoilt = vec2(0u); // a bit for each result
    for (var i = 0; i < ROWS; i++) { // unrolled
        for (var j = 0; j < ROWS; j++) { // unrolled
            const PLACE = vec2(i / 4 * 64 + i % 4, j / 4 * 64 + j % 4);
            if all(PLACE < room) {
                if is_spoilt(sums[i][j / 4][j % 4]) {
                    spoilt[i / 4] |= 1u << u32(i % 4 * 8 + j);
                } else {
                    finish(corner + PLACE.x * work.c.m + PLACE.y * work.c.n, sums[i][j / 4][j % 4]);
                }
            }
        }
    }
    for (var span = 0; span < SPANS; span++) { // unrolled
        for (var left = spoilt[span]; left != 0; left &= left - 1) {
            let bit = i32(firstTrailingBit(left));
            let across = bit % 8 / 4 * 64 + bit % 4;
            sum_again(tile.index, row + 64 * span + bit / 8, column + across, i32(group.z));
        }
    }
}
