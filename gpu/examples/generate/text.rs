//! Prompts into token ids, and ids back into text as they come.

use std::io::{ErrorKind, Write};

use anyhow::{Context, Error, Result, bail, ensure};
use tokenizers::Tokenizer;

use super::checkpoint::Config;
use super::decoder::Sequence;

pub fn encode(
    tokenizer: &Tokenizer,
    config: &Config,
    prompts: &[String],
    new_tokens: usize,
) -> Result<Vec<Vec<u32>>> {
    let Config { n_positions, vocab_size, .. } = *config;
    let encode = |(number, prompt): (usize, &String)| {
        let ids = tokenizer.encode(prompt.as_str(), true).map_err(Error::from_boxed)?.get_ids().to_vec();
        ensure!(!ids.is_empty(), "prompt {number} is empty");
        // The last new token is not fed back, and so needs no position.
        ensure!(
            ids.len() + new_tokens - 1 <= n_positions,
            "prompt {number} has {} tokens, and with {new_tokens} new ones would pass the model's context of {n_positions}",
            ids.len()
        );
        if let Some(id) = ids.iter().find(|&&id| id as usize >= vocab_size) {
            bail!("tokenizer.json gives prompt {number} the token {id}, and the model has only {vocab_size}");
        }
        Ok(ids)
    };
    (1..).zip(prompts).map(encode).collect()
}

/// The output's reader has seen enough, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
pub struct Unread;

/// Prints each sequence in turn. Those after the first unfinished one are held back until it ends.
pub struct Printer<'a> {
    tokenizer: &'a Tokenizer,
    out: &'a mut dyn Write,
    /// The sequences that are done with, and the bytes of the next that have been printed.
    finished: usize,
    printed: usize,
}

impl<'a> Printer<'a> {
    pub fn new(tokenizer: &'a Tokenizer, out: &'a mut dyn Write) -> Self {
        Self { tokenizer, out, finished: 0, printed: 0 }
    }

    pub fn catch_up(&mut self, sequences: &[Sequence]) -> Result<()> {
        while let Some(sequence) = sequences.get(self.finished) {
            let text = self.tokenizer.decode(sequence.ids(), true).map_err(Error::from_boxed)?;
            let new = text.get(self.printed..).unwrap_or_default();
            if !sequence.is_finished() {
                // A token can end in the middle of a character.
                let whole = new.trim_end_matches(char::REPLACEMENT_CHARACTER);
                self.printed += whole.len();
                return self.write(whole);
            }
            self.write(&format!("{new}\n"))?;
            (self.finished, self.printed) = (self.finished + 1, 0);
        }
        Ok(())
    }

    pub fn write(&mut self, text: &str) -> Result<()> {
        match self.out.write_all(text.as_bytes()).and_then(|()| self.out.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Unread.into()),
            written => written.context("cannot write the text"),
        }
    }
}
