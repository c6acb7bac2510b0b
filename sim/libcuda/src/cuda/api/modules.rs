//! Modules and libraries, with their functions and variables.

use std::sync::{Arc, Mutex};

use crate::cuda::abi::{Address, Handle};
use crate::cuda::addresses::Origin;
use crate::cuda::image::Image;
use crate::cuda::lock;
use crate::cuda::objects::{Function, Module};
use crate::cuda::process::Cuda;
use crate::cuda::status::{self, NOT_FOUND, Result, answer, not_supported};

pub fn read_file(path: &str) -> Result<Image> {
    Image::parse(&std::fs::read(path).map_err(|_| answer(status::FILE_NOT_FOUND))?)
}

impl Cuda {
    pub fn load_module(&self, image: Image) -> Result<Handle> {
        let context = self.current()?;
        self.driver.load(context.device)?;
        Ok(self.load_in(context.handle, image))
    }

    pub fn load_in(&self, context: Handle, image: Image) -> Handle {
        let image = Arc::new(image);
        self.modules.insert(Module {
            context,
            image,
            functions: Mutex::default(),
            variables: Mutex::default(),
        })
    }

    pub fn unload_module(&self, handle: Handle) -> Result {
        let module = self.modules.remove(handle)?;
        lock(&module.functions).values().for_each(|&function| drop(self.functions.remove(function)));
        let variables = std::mem::take(&mut *lock(&module.variables));
        let mut variables = variables.values().filter_map(|&base| self.allocation_at(base).ok());
        variables.try_for_each(|variable| self.release(&variable, None))
    }

    pub fn function(&self, module: Handle, name: String) -> Result<Handle> {
        let module = self.modules.get(module)?;
        let index = match &*module.image {
            Image::Ptx(module) => module.kernels.iter().position(|kernel| kernel.name == name),
            Image::Cubin(kernels) => kernels.iter().position(|kernel| kernel.0 == name),
            Image::Fatbin => Some(0),
        };
        let (index, image, context) = (index.ok_or(answer(NOT_FOUND))?, module.image.clone(), module.context);
        let function = Function { name: name.clone(), context, image, index, attributes: Mutex::default() };
        Ok(*lock(&module.functions).entry(name).or_insert_with(|| self.functions.insert(function)))
    }

    /// A variable's address and size. It starts as zeros, whatever its declaration says.
    pub fn variable(&self, module: Handle, name: String) -> Result<(Address, usize)> {
        let module = self.modules.get(module)?;
        let Image::Ptx(code) = &*module.image else {
            return Err(not_supported("variables of a module with no PTX"));
        };
        let len = code.variables.iter().find(|variable| variable.0 == name).ok_or(answer(NOT_FOUND))?.1;
        let mut variables = lock(&module.variables);
        if let Some(&address) = variables.get(&name) {
            return Ok((address, len));
        }
        let address = self.alloc(Origin::Variable, &name, len.max(1))?;
        variables.insert(name, address);
        let variable = self.allocation_at(address)?;
        let loader = self.driver.stream(variable.device, "loader")?;
        let cleared = self
            .driver
            .fill(loader, variable.memory, &[0])
            .map_err(Into::into)
            .and_then(|()| self.sync_stream(loader));
        self.driver.destroy_stream(loader)?;
        cleared?;
        Ok((address, len))
    }
}
