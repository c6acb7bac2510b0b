//! How fast programs are parsed and checked, and whether the cost of a statement grows with their
//! length: `cargo bench -p tidelock-trace --bench check`.

use std::fmt::Write;
use std::hint::black_box;
use std::time::Instant;

use tidelock_trace::program::Program;

const SIZES: [usize; 3] = [20_000, 200_000, 2_000_000];

/// A name, the declarations, and the statements of step `n`. None has an error.
type Shape = (&'static str, fn() -> String, fn(usize) -> String);

fn declare(streams: usize) -> String {
    let each =
        (0..streams).map(|s| format!("stream s{s}; event e{s}; record e{s} on s{s}; alloc x{s} 1MiB; "));
    each.chain(["alloc pool 64GiB; timeline t".into()]).collect()
}

/// Each stream in turn waits for the one before it, and reads what that wrote.
fn ring(streams: usize, n: usize) -> String {
    let (own, last) = (n % streams, (n + streams - 1) % streams);
    format!(
        "wait s{own} e{last}; launch s{own} as step reads pool x{last} writes x{own}; record e{own} on s{own}"
    )
}

/// Each stream works on its own buffer, and one step in three waits for some other stream.
fn exchange(streams: usize, n: usize) -> String {
    let (own, other) = (n % streams, (n.wrapping_mul(2_654_435_761) >> 16) % streams);
    let wait = if n.is_multiple_of(3) {
        format!("record e{other} on s{other}; wait s{own} e{other}; ")
    } else {
        String::new()
    };
    format!("{wait}launch s{own} reads pool writes x{own}")
}

fn page(n: usize) -> String {
    let from = n.wrapping_mul(2_654_435_761) % (1 << 22) * 4096;
    format!("pool[{from}..{}]", from + 4096)
}

const SHAPES: [Shape; 8] = [
    ("launches on one stream", || declare(3), |_| "launch s0 reads x0 x1 writes x2".into()),
    ("ring of 4 streams", || declare(4), |n| ring(4, n)),
    ("ring of 64 streams", || declare(64), |n| ring(64, n)),
    ("64 streams side by side", || declare(64), |n| exchange(64, n)),
    ("scattered pages", || declare(1), |n| format!("launch s0 writes {}", page(n))),
    (
        "pages, and reads of all",
        || declare(2),
        |n| {
            let hand_over = "record e0 on s0; wait s1 e0; launch s1 reads pool; record e1 on s1; wait s0 e1";
            format!("launch s0 writes {}; {hand_over}", page(n))
        },
    ),
    (
        "short-lived streams",
        || declare(1),
        |_| {
            "stream s; wait s e0; alloc y 64 on s; launch s writes x0 y; free y on s; record e0 on s; destroy s".into()
        },
    ),
    (
        "awaits ahead of signals",
        || declare(2),
        |n| format!("await s0 t {0}; launch s0 reads x0; launch s1 writes x1; signal s1 t {0}", n + 1),
    ),
];

/// The median time of `run`, in nanoseconds.
fn median(rounds: usize, mut run: impl FnMut()) -> f64 {
    let mut times: Vec<_> = (0..rounds)
        .map(|_| {
            let start = Instant::now();
            run();
            start.elapsed()
        })
        .collect();
    times.sort();
    times[rounds / 2].as_nanos() as f64
}

fn main() {
    println!("Millions of statements a second, parsing included, by statements in the file");
    println!("{:26}{}{:>12}", "", SIZES.map(|size| format!("{size:>10}")).concat(), "check only");
    for (name, declarations, step) in SHAPES {
        let (mut text, mut row) = (declarations().replace("; ", "\n") + "\n", format!("{name:26}"));
        let (mut statements, mut steps) = (text.lines().count(), 0..);
        for size in SIZES {
            while statements < size {
                let lines = step(steps.next().unwrap()).replace("; ", "\n") + "\n";
                statements += lines.lines().count();
                text += &lines;
            }
            let ns = median(5, || {
                assert!(!black_box(&text).parse::<Program>().unwrap().check().unwrap().has_errors())
            });
            write!(row, "{:10.1}", statements as f64 * 1000.0 / ns).unwrap();
        }
        let program: Program = text.parse().unwrap();
        println!("{row}{:12.1}", statements as f64 * 1000.0 / median(3, || drop(black_box(program.check()))));
    }
}
