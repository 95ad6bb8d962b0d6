//! Layers whose branches run side by side and meet again: residual, gate, concat, add and split.

use super::args::{Arg, Args};
use super::expand::Expander;
use crate::expr::Env;
use crate::graph::{Bias, Conv, Init, Linear, NodeId, Norm, Op, ScopeHead, ScopeKind, Window};
use crate::yaml::{Result, Yaml};

/// A branch as it is written: a list of layers, or `{name, if, layers}`.
struct Lane<'a> {
    layers: &'a Yaml,
    name: Option<String>,
}

impl<'a> Lane<'a> {
    /// `None` when its condition is false.
    fn read(yaml: &'a Yaml, env: &Env) -> Result<Option<Self>> {
        let Some(layers) = yaml.get("layers") else { return Ok(Some(Self { layers: yaml, name: None })) };
        yaml.only("branch", &["name", "if", "layers"])?;
        let wanted = yaml.get("if").map_or(Ok(true), |condition| Arg::new("if", condition, env).flag())?;
        let name = yaml.get("name").map(|name| env.interpolate(name)).transpose()?;
        Ok(wanted.then_some(Self { layers, name }))
    }
}

pub(super) fn join(expander: &mut Expander<'_>, args: &Args<'_>, name: &str) -> Result<()> {
    let kind = match args.kind {
        "residual" if args.or("when", true, |when| when.flag())? => ScopeKind::Residual,
        "residual" => ScopeKind::Sequence,
        "gate" => ScopeKind::Gate,
        _ => ScopeKind::Parallel,
    };
    expander.scoped(ScopeHead::new(name, kind), |this| {
        let input = this.last;
        if kind == ScopeKind::Parallel {
            return this.parallel(args, input);
        }
        let lane_kind = if kind == ScopeKind::Sequence { kind } else { ScopeKind::Branch };
        let branch = this.optional_lane(Some(args.need("branch")?.yaml), lane_kind, "", input, args.env)?;
        match kind {
            ScopeKind::Gate => this.meet(Op::Scale, &[input, branch], args),
            ScopeKind::Residual => this.shortcut(args, input, branch),
            _ => Ok(()),
        }
    })
}

impl Expander<'_> {
    pub(super) fn meet(&mut self, op: Op, inputs: &[NodeId], args: &Args<'_>) -> Result<()> {
        let name = self.names().numbered(op.kind());
        self.add(&name, op, inputs, args.place)
    }

    /// Expands a lane that reads `input`, and gives its result.
    fn optional_lane(
        &mut self,
        yaml: Option<&Yaml>,
        kind: ScopeKind,
        stem: &str,
        input: NodeId,
        env: &Env,
    ) -> Result<NodeId> {
        self.last = input;
        let Some(yaml) = yaml else { return Ok(input) };
        let Some(lane) = Lane::read(yaml, env)? else { return Ok(input) };
        // The plain stem serves, unless it is taken.
        let name = if lane.name.is_none()
            && let Ok(name) = self.names().claim(stem.to_owned())
        {
            name
        } else {
            self.name_or(lane.name, stem, &lane.layers.place)?
        };
        self.scoped(ScopeHead::new(name, kind), |this| this.list(lane.layers, env))?;
        Ok(self.last)
    }

    /// Brings the input to the branch's shape with a 1×1 convolution, or a linear layer if it is flat. A batch norm
    /// follows if the branch has one.
    fn projection(&mut self, args: &Args<'_>, input: NodeId, branch: NodeId) -> Result<NodeId> {
        let made = self.builder.shape(branch);
        let carried = self.builder.shape(input);
        if made == carried {
            return Ok(input);
        }
        let out = made.channels();
        let stride = [0, 1].map(|axis| carried.size()[axis].div_ceil(made.size()[axis]));
        let bias = Bias::AUTOMATIC;
        let op = match carried.dims() {
            [_] => Op::Linear(Linear { out, bias, init: Init::Uniform }),
            _ => Op::Conv(Conv::new(out, Window { stride, ..Window::POINT }, 1, bias)),
        };
        let is_normalised = (input + 1..=branch).any(|id| matches!(self.builder.op(id), Op::BatchNorm(_)));
        let name = self.names().numbered("projection");
        self.scoped(ScopeHead::new(name, ScopeKind::Shortcut), |this| {
            this.add(if matches!(op, Op::Conv(_)) { "conv" } else { "fc" }, op, &[input], args.place)?;
            if is_normalised {
                this.add("bn", Op::BatchNorm(Norm::default()), &[this.last], args.place)?;
            }
            Ok(())
        })?;
        Ok(self.last)
    }

    pub(super) fn shortcut(&mut self, args: &Args<'_>, input: NodeId, branch: NodeId) -> Result<()> {
        let shortcut = match args.or("project", false, |project| project.flag())? {
            true => self.projection(args, input, branch)?,
            false => self.optional_lane(args.yaml.get("shortcut"), ScopeKind::Shortcut, "shortcut", input, args.env)?,
        };
        let made = self.builder.shape(branch);
        let carried = self.builder.shape(shortcut);
        if made == carried {
            return self.meet(Op::Add, &[branch, shortcut], args);
        }
        self.unequal = Some([made.clone(), carried.clone()]);
        if shortcut != input {
            return Err(args
                .place
                .error(format!("the branch gives {made} and the shortcut gives {carried}; they must match")));
        }
        let stride = carried.size()[0].div_ceil(made.size()[0]);
        if carried.size().map(|side| side.div_ceil(stride)) != made.size() {
            let fix = "give its layers `padding: same`, or add a `shortcut:` that gives the same shape";
            return Err(args.place.error(format!("the branch changes {carried} to {made}; {fix}")));
        }
        let example = format!("[{{conv: {{out: {}, kernel: 1, stride: {stride}}}}}, batch_norm]", made.channels());
        Err(args
            .place
            .error(format!("the branch changes {carried} to {made}, so it needs a `shortcut:`, such as {example}")))
    }

    fn parallel(&mut self, args: &Args<'_>, input: NodeId) -> Result<()> {
        let branches = args.need("branches")?.yaml;
        let lanes = branches.list("`branches`")?.iter().filter_map(|yaml| Lane::read(yaml, args.env).transpose());
        let lanes: Vec<Lane<'_>> = lanes.collect::<Result<_>>()?;
        let count = lanes.len();
        let channels = self.shape().channels();
        if count == 0 {
            return Err(branches.error(format!("{} needs at least one branch", args.kind)));
        }
        if args.kind == "split" && !channels.is_multiple_of(count) {
            return Err(args.place.error(format!("{channels} channels do not split evenly into {count} branches")));
        }
        let mut results = Vec::new();
        for (index, lane) in lanes.into_iter().enumerate() {
            self.last = input;
            let name = self.name_or(lane.name, "branch", &lane.layers.place)?;
            self.scoped(ScopeHead::new(name, ScopeKind::Branch), |this| {
                if args.kind == "split" {
                    this.meet(
                        Op::Slice { start: index * channels / count, channels: channels / count },
                        &[input],
                        args,
                    )?;
                }
                this.list(lane.layers, args.env)
            })?;
            results.push(self.last);
        }
        self.meet(if args.kind == "add" { Op::Add } else { Op::Concat }, &results, args)
    }
}
