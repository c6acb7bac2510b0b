//! `tidelock view`

use std::path::PathBuf;

use tidelock_trace::picture::{Picture, chrome, dot, html};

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
    let picture = Picture::new(&input.name, &input.text, &program, &timing);
    if output.as_os_str() == "-" {
        print(|out| draw(out, &picture))?;
    } else {
        write_file(output, |out| draw(out, &picture))?;
        note(format_args!("wrote {}: {}", shown(output), picture.summary()));
    }
    Ok(Status::of(&timing.report))
}
