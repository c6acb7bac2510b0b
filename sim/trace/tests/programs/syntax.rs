//! What the parser accepts, and what it says when it does not.

use tidelock_trace::program::{Program, decode};

use crate::program;

const SAMPLE: &str = "\
stream копия blocking device 1
event end
timeline t.0 7
pinned 输入 4MiB
alloc uses 4MiB on копия
view on uses[0..1024]
repeat 2
  copy копия as up 输入[8..1032] -> on takes 1500ns
  launch legacy as scale uses on reads uses on[0..1] writes uses[1024..2048] takes 30us
end
callback копия signal host t.0 8
sync all
";

#[test]
fn every_way_of_saving_a_file_reads_the_same() {
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let windows = SAMPLE.replace('\n', "\r\n");
    let files = [
        SAMPLE.into(),
        format!("\u{FEFF}{windows}").into(),
        SAMPLE.replace('\n', "\r").into(),
        SAMPLE.replace(' ', "\t \u{A0}").replace('\n', " # note\n").trim_end().into(),
        utf16(&format!("\u{FEFF}{windows}"), u16::to_le_bytes),
        utf16(&format!("\u{FEFF}{SAMPLE}"), u16::to_be_bytes),
        [SAMPLE.as_bytes(), b"# caf\xE9"].concat(),
    ];
    for bytes in files {
        let program: Program = decode(&bytes).parse().unwrap();
        assert_eq!(program.to_string(), SAMPLE);
        assert_eq!(program.line(12), program.statements().last());
    }
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let error = decode(&utf16(SAMPLE, order)).parse::<Program>().unwrap_err();
        assert!(error.to_string().contains("byte-order mark"), "{error}");
    }
}

#[test]
fn keywords_and_units_ignore_case_and_names_keep_it() {
    let text = "STREAM s; Stream S; ALLOC x 1 kib; Launch LEGACY WRITES x [ 0 .. 0.5KiB ] READS x TAKES 1.5MS; \
                copy S x[0..1]->x[1..2]; SYNC ALL";
    let expected = "stream s\nstream S\nalloc x 1KiB\nlaunch legacy reads x writes x[0..512] takes 1500us\n\
                    copy S x[0..1] -> x[1..2]\nsync all\n";
    assert_eq!(program(text).to_string(), expected);
}

#[test]
fn unusable_input_names_its_line_and_cause() {
    let nested = "repeat 1;".repeat(300);
    let callbacks = "callback s ".repeat(100_000);
    let long = format!("event {}", "e".repeat(5000));
    for (text, expected) in [
        ("lanch s", "expected a statement, found `lanch`; did you mean `launch`?"),
        ("launch s reads bufer", "`bufer` is not declared; did you mean `buffer`?"),
        ("launch s reads buffer wirtes buffer", "`wirtes` is not declared; did you mean `writes`?"),
        ("launch s raeds buffer", "did you mean `reads`?"),
        ("launch S", "`S` is not declared; did you mean `s`?"),
        ("launch s reads", "expected a buffer or view, found the end of the line"),
        ("launch s takes 5", "expected a time in `ns`, `us` or `ms`, found `5`"),
        ("launch host", "expected a stream, found `host`"),
        ("alloc y 4KB", "found `4KB`; did you mean `KiB`?"),
        ("alloc y -1", "found `-`"),
        ("alloc y 0.3KiB", "is not a whole number"),
        ("alloc y 99999999999GiB", "is too large"),
        ("event Legacy", "`Legacy` is reserved"),
        ("event a-b", "found `-`"),
        ("view v v", "`v` is not declared"),
        ("launch buffer", "`buffer` is a buffer, but a stream is needed"),
        ("launch s reads part[0..9]", "`part[0..9]` is out of range: `part` has 8 bytes"),
        ("callback s launch s reads part[0..9]", "out of range"),
        ("copy s buffer[4..8] -> buffer[20..40]", "the source has 4 bytes, but the target has 20"),
        ("fill s part[4..2]", "ends before it starts"),
        ("copy s part -> buffer", "the source has 8 bytes, but the target has 64"),
        ("copy s part -> buffer[7..15]", "overlap in `buffer`"),
        ("free part", "`part` is a view, but a whole buffer is needed"),
        ("read buffer", "`buffer` is device memory"),
        ("destroy legacy", "a default stream cannot be destroyed"),
        ("stream l legacy", "device 0 already has a default stream"),
        ("callback s exit", "cannot be in a callback"),
        ("collective c 0", "from 1 to 1024 ranks"),
        ("launch s reads part[9..9]", "is out of range"),
        ("end", "this `end` has no `repeat`"),
        ("repeat 2", "this `repeat` has no `end`"),
        ("repeat 18446744073709551615; end", "past the limit"),
        ("repeat 1000; repeat 1000; repeat 1000; launch s; end; end; end", "past the limit"),
        (&callbacks, "nested over the limit"),
        (&long, "over the limit of 4096 bytes"),
    ] {
        let error = refusal(text);
        assert!(error.starts_with("line 4: ") && error.contains(expected), "{text:.80}: {error}");
    }
    assert_eq!(refusal(&nested), "line 260: loops are nested over the limit of 256");
    assert_eq!(refusal("collective c 2; launch s joins c 2"), "line 5: the ranks of `c` run from 0 to 1");
    assert!(refusal("view tail buffer[32..40]; fill s tail[0..9]").ends_with("`tail` has 8 bytes"));
    assert!(refusal("timeline t; await host t 1; free part").starts_with("line 6: "));
    assert!(refusal("repeat 2; launch s; event s; end").starts_with("line 5: `s` is an event"));
}

fn refusal(text: &str) -> String {
    let text = format!("stream s; alloc buffer 64; view part buffer[0..8]; {text}").replace(';', "\n");
    text.parse::<Program>().and_then(|program| program.check()).expect_err(&text).to_string()
}
