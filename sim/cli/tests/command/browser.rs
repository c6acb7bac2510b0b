//! The web page, in headless Chromium: `cargo test -p tidelock-cli -- --ignored`.
//!
//! The browser is `$CHROMIUM`, or else `chromium` on the path.

use std::process::Command;

use crate::tidelock;

/// Clicks the first finding, hovers over the first of its steps, and reports what a user would see.
const PROBE: &str = r#"<script>
document.querySelector("article").click();
draw();
const [x, y] = [xOf((chosen[0].start + chosen[0].end) / 2), yOf(chosen[0].lane)];
const box = canvas.getBoundingClientRect();
canvas.dispatchEvent(new PointerEvent("pointermove", { clientX: box.left + x, clientY: box.top + y }));
const [red, , blue] = context.getImageData(x, y - 9, 1, 1).data;
document.documentElement.textContent = `${steps.length} steps; red: ${red > 2 * blue}; ${tip.hidden || tip.textContent}`;
</script>"#;

#[test]
#[ignore = "needs Chromium"]
fn a_race_among_a_hundred_thousand_operations_can_be_found_and_read() {
    let turn = "repeat 25000\nlaunch a writes x\nrecord e on a\nwait b e\nlaunch b\nend\n";
    let text = format!(
        "stream a\nstream b\nevent e\nalloc x 8\nalloc y 8\n{turn}launch a as put writes y\nlaunch b reads y\n{turn}"
    );
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    std::fs::write(&page, tidelock(&["view", "-", "-o", "-", "--format", "html"], text).out + PROBE).unwrap();

    let mut browser = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
        "--dump-dom",
    ]);
    browser.args(["--disable-background-networking", "--disable-component-update", "--window-size=1000,700"]);
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::uid(&page.metadata().unwrap()) == 0 {
        browser.arg("--no-sandbox");
    }
    let profile = format!("--user-data-dir={}", folder.path().join("profile").display());
    let seen = String::from_utf8(browser.arg(profile).arg(&page).output().unwrap().stdout).unwrap();
    for expected in [
        "150004 steps",
        "red: true",
        "put on a, at 25 ms for 1 µs",
        "line 12: launch a as put writes y",
        "race: ",
    ] {
        assert!(seen.contains(expected), "no `{expected}` in {seen:.500}");
    }
}
