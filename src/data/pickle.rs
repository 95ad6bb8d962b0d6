//! Reads a Python pickle as plain data. A call is only noted, with its arguments, so no code in the file can run.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

const MAX_OBJECTS: usize = 4_000_000;
const DAMAGED: &str = "it is truncated or not a pickle; copy or download it again";

/// An index into [`Pickle::objects`].
pub type ObjectId = usize;

pub enum Object<'a> {
    /// `None`, a float, or anything else that no data set is made of.
    Other,
    Int(i64),
    /// Also Python 2's strings.
    Bytes(&'a [u8]),
    Text(&'a str),
    /// A list or a tuple, or a dictionary's keys and values in turn.
    Items(Vec<ObjectId>),
    /// The name of a function or a class, without its module.
    Global(&'a str),
    /// The function, its arguments, and any state that was given to the result.
    Call(ObjectId, ObjectId, Option<ObjectId>),
    /// What stands for something that is stored outside the pickle.
    Reference(ObjectId),
}

/// A NumPy array in row-major order.
pub struct PickledArray<'a> {
    /// Such as `u1`.
    pub dtype: Cow<'a, [u8]>,
    pub values: Cow<'a, [u8]>,
}

pub struct Pickle<'a> {
    objects: Vec<Object<'a>>,
    pub root: ObjectId,
}

impl<'a> Pickle<'a> {
    pub fn read(mut bytes: &'a [u8]) -> Result<Self> {
        Self::read_next(&mut bytes)
    }

    /// Leaves what follows the pickle in `bytes`.
    pub fn read_next(bytes: &mut &'a [u8]) -> Result<Self> {
        let mut machine = Machine { rest: bytes, ..Machine::default() };
        loop {
            ensure!(machine.objects.len().max(machine.stack.len()) < MAX_OBJECTS, "it holds too many objects");
            match machine.take(1)?[0] {
                b'.' => {
                    *bytes = machine.rest;
                    return Ok(Self { root: machine.pop()?, objects: machine.objects });
                }
                opcode => machine.run(opcode)?,
            }
        }
    }

    /// The value of `key` in the dictionary that the file holds.
    pub fn get(&self, key: &str) -> Option<ObjectId> {
        self.entry(self.root, key)
    }

    pub fn entry(&self, dictionary: ObjectId, key: &str) -> Option<ObjectId> {
        self.entries(dictionary).find(|(own, _)| own == key).map(|(_, value)| value)
    }

    /// Those of a dictionary's entries whose keys are text.
    pub fn entries(&self, dictionary: ObjectId) -> impl Iterator<Item = (String, ObjectId)> {
        let (entries, _) = self.items(dictionary).unwrap_or_default().as_chunks();
        entries.iter().filter_map(|&[key, value]| Some((self.text(key)?, value)))
    }

    pub fn text(&self, id: ObjectId) -> Option<String> {
        Some(String::from_utf8_lossy(&self.bytes(id)?).into_owned())
    }

    pub fn global(&self, id: ObjectId) -> Option<&'a str> {
        if let Object::Global(name) = self.objects[id] { Some(name) } else { None }
    }

    pub fn reference(&self, id: ObjectId) -> Option<ObjectId> {
        if let Object::Reference(target) = self.objects[id] { Some(target) } else { None }
    }

    pub fn references(&self) -> impl Iterator<Item = ObjectId> {
        (0..self.objects.len()).filter_map(|id| self.reference(id))
    }

    pub fn items(&self, id: ObjectId) -> Option<&[ObjectId]> {
        if let Object::Items(items) = &self.objects[id] { Some(items) } else { None }
    }

    pub fn int(&self, id: ObjectId) -> Option<i64> {
        if let Object::Int(int) = self.objects[id] { Some(int) } else { None }
    }

    pub fn bytes(&self, id: ObjectId) -> Option<Cow<'a, [u8]>> {
        match self.objects[id] {
            Object::Bytes(bytes) => Some(bytes.into()),
            Object::Text(text) => Some(text.as_bytes().into()),
            // At protocol 2, Python 3 writes bytes as a call that encodes one character for each.
            _ => {
                let ("encode", &[text, _], _) = self.call(id)? else { return None };
                let Object::Text(text) = self.objects[text] else { return None };
                text.chars().map(|character| u8::try_from(character).ok()).collect()
            }
        }
    }

    pub fn call(&self, id: ObjectId) -> Option<(&'a str, &[ObjectId], Option<ObjectId>)> {
        let Object::Call(function, arguments, state) = self.objects[id] else { return None };
        Some((self.global(function)?, self.items(arguments)?, state))
    }

    pub fn array(&self, id: ObjectId) -> Option<PickledArray<'a>> {
        let (dtype, values) = match self.call(id)? {
            ("_reconstruct", _, Some(state)) => {
                let &[_version, _shape, dtype, is_fortran, values] = self.items(state)? else { return None };
                (self.int(is_fortran)? == 0).then_some((dtype, values))?
            }
            ("_frombuffer", &[values, dtype, _shape, order], _) => {
                (*self.bytes(order)? == *b"C").then_some((dtype, values))?
            }
            _ => return None,
        };
        let ("dtype", &[name, ..], _) = self.call(dtype)? else { return None };
        Some(PickledArray { dtype: self.bytes(name)?, values: self.bytes(values)? })
    }
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    objects: Vec<Object<'a>>,
    stack: Vec<ObjectId>,
    /// The height of the stack at each open mark.
    marks: Vec<usize>,
    memo: HashMap<u64, ObjectId>,
}

impl<'a> Machine<'a> {
    /// The opcodes of protocols 2 to 5 that data sets and checkpoints use. Python's `pickletools` names them.
    fn run(&mut self, opcode: u8) -> Result<()> {
        let object = match opcode {
            b'K' => Object::Int(self.number(1)? as i64),
            b'M' => Object::Int(self.number(2)? as i64),
            b'J' => Object::Int((self.number(4)? as i32).into()),
            0x88 => Object::Int(1),
            0x89 => Object::Int(0),
            b'N' => Object::Other,
            b'G' => self.take(8).map(|_| Object::Other)?,
            0x8a => match self.counted(1)? {
                bytes if bytes.len() > 8 || bytes.last() >= Some(&0x80) => Object::Other,
                bytes => Object::Int(bytes.iter().rev().fold(0, |int, &byte| int << 8 | i64::from(byte))),
            },
            0x8b => self.counted(4).map(|_| Object::Other)?,
            b'Q' => Object::Reference(self.pop()?),
            b'U' | b'C' => Object::Bytes(self.counted(1)?),
            b'T' | b'B' => Object::Bytes(self.counted(4)?),
            0x8e | 0x96 => Object::Bytes(self.counted(8)?),
            0x8c => Object::Text(str::from_utf8(self.counted(1)?)?),
            b'X' => Object::Text(str::from_utf8(self.counted(4)?)?),
            b']' | b')' | b'}' | 0x8f => Object::Items(Vec::new()),
            b't' | 0x91 => Object::Items(self.pop_to_mark()?),
            0x85..=0x87 => Object::Items(self.pop_several(usize::from(opcode - 0x84))?),
            b'c' => {
                let _module = self.line()?;
                Object::Global(self.line()?)
            }
            0x93 => {
                let name = self.pop_several(2)?[1];
                let Object::Text(name) = self.objects[name] else { bail!(DAMAGED) };
                Object::Global(name)
            }
            b'R' | 0x81 => {
                let arguments = self.pop()?;
                let function = self.pop()?;
                match self.objects[function] {
                    Object::Global("OrderedDict") => Object::Items(self.pairs_given(arguments)),
                    _ => Object::Call(function, arguments, None),
                }
            }
            _ => return self.rearrange(opcode),
        };
        self.stack.push(self.objects.len());
        self.objects.push(object);
        Ok(())
    }

    /// The keys and values in turn that an ordered dictionary is made with. Only Python 2 gives it any.
    fn pairs_given(&self, arguments: ObjectId) -> Vec<ObjectId> {
        let items = |&id: &ObjectId| if let Object::Items(items) = &self.objects[id] { &items[..] } else { &[] };
        let pairs = items(&arguments).iter().take(1).flat_map(items);
        pairs.flat_map(|pair| items(pair).iter().take(2)).copied().collect()
    }

    /// The opcodes that make no new object.
    fn rearrange(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            0x80 => _ = self.take(1)?,
            0x95 => _ = self.take(8)?,
            0x98 => {}
            b'0' => _ = self.pop()?,
            b'1' => _ = self.pop_to_mark()?,
            b'(' => self.marks.push(self.stack.len()),
            b'q' | b'r' | 0x94 => {
                let key = match opcode {
                    b'q' => self.number(1)?,
                    b'r' => self.number(4)?,
                    _ => self.memo.len() as u64,
                };
                self.memo.insert(key, self.top()?);
            }
            b'h' | b'j' => {
                let key = self.number(if opcode == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key).context(DAMAGED)?);
            }
            b'a' | b's' | b'e' | b'u' | 0x90 => {
                let more = match opcode {
                    b'a' => self.pop_several(1)?,
                    b's' => self.pop_several(2)?,
                    _ => self.pop_to_mark()?,
                };
                let target = self.top()?;
                if let Object::Items(items) = &mut self.objects[target] {
                    items.extend(more);
                }
            }
            b'b' => {
                let given = self.pop()?;
                let target = self.top()?;
                if let Object::Call(_, _, state) = &mut self.objects[target] {
                    *state = Some(given);
                }
            }
            _ => bail!(DAMAGED),
        }
        Ok(())
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).context(DAMAGED)
    }

    /// Unsigned and little-endian.
    fn number(&mut self, width: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        bytes[..width].copy_from_slice(self.take(width)?);
        Ok(u64::from_le_bytes(bytes))
    }

    /// Bytes that follow their length, which takes `width` bytes itself.
    fn counted(&mut self, width: usize) -> Result<&'a [u8]> {
        let len = self.number(width)?;
        self.take(usize::try_from(len)?)
    }

    fn line(&mut self) -> Result<&'a str> {
        let len = self.rest.iter().position(|&byte| byte == b'\n').context(DAMAGED)?;
        Ok(str::from_utf8(&self.take(len + 1)?[..len])?)
    }

    fn top(&self) -> Result<ObjectId> {
        self.stack.last().copied().context(DAMAGED)
    }

    fn pop(&mut self) -> Result<ObjectId> {
        self.stack.pop().context(DAMAGED)
    }

    fn pop_several(&mut self, count: usize) -> Result<Vec<ObjectId>> {
        let start = self.stack.len().checked_sub(count).context(DAMAGED)?;
        Ok(self.stack.split_off(start))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<ObjectId>> {
        let start = self.marks.pop().context(DAMAGED)?;
        self.pop_several(self.stack.len().checked_sub(start).context(DAMAGED)?)
    }
}
