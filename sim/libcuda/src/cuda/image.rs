//! What can be learnt from a module's image: all of PTX, a cubin's parameter lists, nothing of a fatbin.

use object::elf::FileHeader64;
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian, Object, ObjectSection};

use super::abi::{In, Out};
use super::journal::complain;
use super::status::{Error, INVALID_IMAGE, INVALID_PTX, Result, answer};
use crate::ptx::{self, MAX_PARAMETER_BYTES, Parameter};

const ELF: &[u8] = b"\x7fELF";
/// A fatbin, and the wrapper that a compiler puts around one.
const FATBINS: [&[u8]; 2] = [b"\x50\xed\x55\xba", b"\xb1\x43\x62\x46"];
/// The attribute of a kernel that gives one parameter's place and size.
const PARAMETER_INFO: usize = 0x17;

pub enum Image {
    Ptx(ptx::Module),
    /// Each kernel's name and parameters.
    Cubin(Vec<(String, Vec<Parameter>)>),
    Fatbin,
}

impl Image {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if bytes.starts_with(ELF) {
            return cubin(bytes).map(Self::Cubin).ok_or(answer(INVALID_IMAGE));
        }
        if FATBINS.iter().any(|magic| bytes.starts_with(magic)) {
            return Ok(Self::Fatbin);
        }
        let module = String::from_utf8_lossy(bytes)
            .parse()
            .and_then(|module: ptx::Module| module.check_opcodes().map(|()| module));
        module.map(Self::Ptx).map_err(|error| {
            complain(&format!("cannot load a module: {error}"));
            Error { log: error.to_string(), ..answer(INVALID_PTX) }
        })
    }

    /// As `read`, with options for the compiler. Only those for its log of errors matter here.
    pub fn read_with(image: In<u8>, count: u32, options: In<u32>, values: In<usize>) -> Result<Self> {
        const LOG: [u32; 2] = [5, 6];
        Self::read(image).inspect_err(|error| {
            let value =
                |option| values.at((0..count as usize).find(|&at| options.at(at).ok() == Some(option))?).ok();
            if let [Some(buffer), Some(len)] = LOG.map(value) {
                let _ = Out::at(buffer).set_text(&error.log, len as u32 as usize);
            }
        })
    }

    /// Reads an image whose length only its contents give.
    pub fn read(image: In<u8>) -> Result<Self> {
        // Stops at the first byte that differs, so a short string is not overrun.
        let begins =
            |magic: &[u8]| magic.iter().enumerate().all(|(at, &byte)| image.at(at).is_ok_and(|b| b == byte));
        if begins(ELF) {
            let header = image.first(size_of::<FileHeader64<LittleEndian>>())?;
            return Self::parse(&image.first(elf_len(&header).ok_or(answer(INVALID_IMAGE))?)?);
        }
        if FATBINS.into_iter().any(begins) { Ok(Self::Fatbin) } else { Self::parse(image.text()?.as_bytes()) }
    }
}

/// The tables of segments and sections come last.
fn elf_len(header: &[u8]) -> Option<usize> {
    let (header, order) = (FileHeader64::<LittleEndian>::parse(header).ok()?, LittleEndian);
    let end = |start: u64, size: u16, count: u16| start.checked_add(u64::from(size) * u64::from(count));
    let segments = end(header.e_phoff(order), header.e_phentsize(order), header.e_phnum(order))?;
    segments
        .max(end(header.e_shoff(order), header.e_shentsize(order), header.e_shnum(order))?)
        .try_into()
        .ok()
}

fn number(bytes: &[u8], at: usize, len: usize) -> Option<usize> {
    Some(bytes.get(at..)?.get(..len)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
}

fn cubin(bytes: &[u8]) -> Option<Vec<(String, Vec<Parameter>)>> {
    let mut kernels = Vec::new();
    for section in ElfFile64::<LittleEndian>::parse(bytes).ok()?.sections() {
        if let Some(kernel) = section.name().ok()?.strip_prefix(".nv.info.") {
            kernels.push((kernel.into(), parameters(section.data().ok()?)?));
        }
    }
    Some(kernels)
}

/// Each attribute is a format, a kind and a 16-bit value, which in format 4 is the length of what follows.
fn parameters(mut attributes: &[u8]) -> Option<Vec<Parameter>> {
    let mut parameters = Vec::new();
    while !attributes.is_empty() {
        let len = if attributes[0] == 4 { number(attributes, 2, 2)? } else { 0 };
        if number(attributes, 1, 1)? == PARAMETER_INFO {
            parameters.push(Parameter {
                offset: number(attributes, 10, 2)?,
                len: number(attributes, 12, 4)? >> 18,
            });
        }
        attributes = attributes.get(4 + len..)?;
    }
    parameters.sort_by_key(|parameter| parameter.offset);
    parameters
        .iter()
        .all(|parameter| parameter.offset + parameter.len <= MAX_PARAMETER_BYTES)
        .then_some(parameters)
}
