//! `tidelock view`

mod chrome;
mod dot;
mod html;

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;

use tidelock_trace::checker::{Finding, Severity};
use tidelock_trace::program::{Name, Program, Statement};
use tidelock_trace::report::count;
use tidelock_trace::timing::{Timed, Timing};

use crate::console::{Status, Unusable, note, print};
use crate::input::{Input, shown};
use crate::outputs::write_file;

#[derive(clap::Args)]
pub struct Arguments {
    /// A program in the .tide format
    file: PathBuf,
    /// The file to write, or `-` for standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// What to write, if the name of OUT does not say
    #[arg(long)]
    format: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A self-contained web page
    #[value(alias = "htm")]
    Html,
    /// A graph for Graphviz
    #[value(alias = "gv")]
    Dot,
    /// A Chrome trace, for Perfetto
    Json,
}

pub fn run(Arguments { file, output, format }: &Arguments) -> Result<Status, Unusable> {
    let named = || clap::ValueEnum::from_str(output.extension()?.to_str()?, true).ok();
    let draw = match format.or_else(named) {
        Some(Format::Html) => html::write,
        Some(Format::Dot) => dot::write,
        Some(Format::Json) => chrome::write,
        None => {
            let name = shown(output);
            return Err(Unusable::new(format_args!(
                "end `{name}` with .html, .dot or .json, or give --format"
            )));
        }
    };
    if file.canonicalize().is_ok_and(|file| output.canonicalize().is_ok_and(|output| output == file)) {
        return Err(Unusable::new("the picture would overwrite the program"));
    }
    let input = Input::read(file)?;
    let program = input.parse()?;
    let timing = program.timing().map_err(|error| input.refuse(&error))?;
    let picture = Picture::new(&input, &program, &timing);
    if output.as_os_str() == "-" {
        print(|out| draw(out, &picture))?;
    } else {
        write_file(output, |out| draw(out, &picture))?;
        note(format_args!("wrote {}: {}", shown(output), picture.summary()));
    }
    Ok(Status::of(&timing.report))
}

/// What every format draws.
struct Picture<'a> {
    input: &'a Input,
    program: &'a Program,
    timing: &'a Timing,
    /// The host, then each stream that does anything, in the order declared.
    lanes: Vec<Option<Name>>,
    /// The findings that involve each line, by number.
    findings: HashMap<u32, Vec<usize>>,
}

impl<'a> Picture<'a> {
    fn new(input: &'a Input, program: &'a Program, timing: &'a Timing) -> Self {
        let mut lanes: Vec<_> = timing.steps.iter().map(|step| step.stream).chain([None]).collect();
        lanes.sort_unstable();
        lanes.dedup();
        let mut findings = HashMap::<_, Vec<_>>::new();
        for (index, finding) in timing.report.findings().iter().enumerate() {
            finding.sites().into_iter().for_each(|line| findings.entry(line).or_default().push(index));
        }
        Self { input, program, timing, lanes, findings }
    }

    fn lane(&self, step: &Timed) -> usize {
        self.lanes.partition_point(|&lane| lane < step.stream)
    }

    fn lane_name(&self, lane: Option<Name>) -> &'a str {
        lane.map_or("host", |stream| &self.program.names()[stream])
    }

    fn statement(&self, line: u32) -> String {
        self.program
            .line(line)
            .map(|statement| statement.display(self.program.names()).to_string())
            .unwrap_or_default()
    }

    /// A line's label, or else its keyword.
    fn title(&self, line: u32) -> String {
        match self.program.line(line) {
            Some(
                Statement::Launch { label: Some(label), .. }
                | Statement::Copy { label: Some(label), .. }
                | Statement::Fill { label: Some(label), .. },
            ) => self.program.names()[*label].to_owned(),
            _ => self.statement(line).split(' ').next().unwrap_or_default().to_owned(),
        }
    }

    fn step_title(&self, step: &Timed) -> String {
        if step.is_implied { "implied wait".into() } else { self.title(step.line) }
    }

    /// The findings that involve a step.
    fn findings_of(&self, step: &Timed) -> impl Iterator<Item = &'a Finding> {
        let indices = self.findings.get(&step.line).filter(|_| !step.is_implied);
        indices.into_iter().flatten().map(|&index| &self.timing.report.findings()[index])
    }

    fn severity(&self, step: &Timed) -> Option<Severity> {
        self.findings_of(step).map(|finding| finding.kind().severity()).min()
    }

    fn summary(&self) -> String {
        let errors = self.timing.report.errors().count();
        let warnings = self.timing.report.findings().len() - errors;
        let operations =
            self.timing.steps.iter().filter(|step| !step.is_wait && step.stream.is_some()).count();
        let counts = [
            (operations, "operation"),
            (self.lanes.len() - 1, "stream"),
            (errors, "error"),
            (warnings, "warning"),
        ];
        counts.map(|(number, noun)| count(number, noun)).join(", ")
    }
}

/// Writes `items` with commas between them.
fn separated<T>(
    out: &mut dyn Write,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut dyn Write, T) -> io::Result<()>,
) -> io::Result<()> {
    items.into_iter().enumerate().try_for_each(|(index, item)| {
        out.write_all(if index == 0 { b"" } else { b"," })?;
        write(out, item)
    })
}
