//! Seeded requests over a few names, so that they collide often.

use bytes::Bytes;
use fastrand::Rng;
use zk_proto::{
    Acl, AddWatchMode, CreateKind, CreateRequest, MAX_TTL_MILLIS, MultiOp, Perms, Reconfig, Request, Secret,
    SetWatches, WatcherType,
};

use crate::wire::{body_of, login};

pub(crate) struct Generator {
    pub rng: Rng,
    pub root: String,
    /// The latest sequential nodes, whose names cannot be guessed.
    pub numbered: Vec<String>,
}

impl Generator {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    fn several<T>(&mut self, most: usize, make: fn(&mut Self) -> T) -> Vec<T> {
        (0..self.rng.usize(..=most)).map(|_| make(self)).collect()
    }

    /// A path below the root, valid or not.
    fn own_path(&mut self) -> String {
        if self.one_in(8) && !self.numbered.is_empty() {
            let back = self.rng.usize(..self.numbered.len().min(4));
            return self.numbered[self.numbered.len() - 1 - back].clone();
        }
        let mut path = self.root.clone();
        for _ in 0..self.pick(&[1, 1, 1, 2, 2, 3]) {
            path += self.pick(&["/a", "/a", "/b", "/é"]);
        }
        if self.one_in(25) {
            path += self.pick(&[
                "/",
                "//x",
                "/.",
                "/..",
                "/./x",
                "/...",
                "\0",
                "/\u{1}",
                "/\u{7f}",
                "/\u{e000}",
                " ",
            ]);
        }
        path
    }

    /// Also paths that all episodes share, whose ACLs must stay as they are.
    fn path(&mut self) -> String {
        match self.rng.u32(..40) {
            0 => {
                self.pick(&["/", "", "a", "/zookeeper", "/zookeeper/config", "/zookeeper/quota", "//"]).into()
            }
            1..=3 => self.root.clone(),
            _ => self.own_path(),
        }
    }

    fn data(&mut self) -> Option<Bytes> {
        (!self.one_in(8)).then(|| (0..self.rng.usize(..12)).map(|_| self.rng.u8(..)).collect())
    }

    fn version(&mut self) -> i32 {
        self.pick(&[-1, -1, -1, -1, -1, -1, 0, 0, 1, 2, -2])
    }

    fn acl_entry(&mut self) -> Acl {
        let perms = Perms(if self.rng.bool() { 31 } else { self.rng.i32(0..33) });
        match self.rng.u32(..12) {
            0..=2 => Acl::anyone(perms),
            3..=5 => Acl::digest(perms, self.pick(&["ann", "bob"]), "pw"),
            6 | 7 => Acl::creator(perms),
            8 | 9 => {
                Acl::new(perms, "ip", self.pick(&["127.0.0.1", "127.0.0.0/8", "127.0.0.2", "127.0.0.2/30"]))
            }
            10 => Acl::new(
                perms,
                "ip",
                self.pick(&[
                    "0.0.0.0/0",
                    "127.0.0.1/33",
                    "127.0.0",
                    "::1",
                    "::/0",
                    "fd00::/129",
                    "",
                    "a.b.c.d",
                ]),
            ),
            _ => Acl::new(
                perms,
                self.pick(&["world", "digest", "sasl", "x509", "no"]),
                self.pick(&["x", "x:y", "x:", ":y", "x:y:z"]),
            ),
        }
    }

    fn acl(&mut self) -> Vec<Acl> {
        let mut acl = self.several(2, Self::acl_entry);
        // Without this most nodes would soon be beyond everybody's reach.
        if !self.one_in(4) {
            acl.push(Acl::anyone(self.pick(&[Perms::ADMIN, Perms::ADMIN | Perms::DELETE, Perms::READ])));
        }
        acl
    }

    fn create(&mut self) -> CreateRequest {
        let flags = if self.one_in(15) { self.rng.i32(-1..=7) } else { self.pick(&[0, 0, 0, 0, 1, 2, 3]) };
        let kind = match self.rng.u32(..12) {
            0 => CreateKind::Container(self.pick(&[4, 4, flags])),
            1 => {
                let millis = self.pick(&[1, 60_000, MAX_TTL_MILLIS, MAX_TTL_MILLIS + 1, 0, -1]);
                CreateKind::Ttl { sequential: self.rng.bool(), millis }
            }
            2..=6 => CreateKind::Create(flags),
            _ => CreateKind::Create2(flags),
        };
        let acl = if self.one_in(6) { self.acl() } else { vec![Acl::anyone(Perms::ALL)] };
        let path = if kind.is_sequential() { self.own_path() } else { self.path() };
        CreateRequest { path, data: self.data(), acl, kind }
    }

    fn write_op(&mut self) -> MultiOp {
        match self.rng.u32(..41) {
            0..15 => MultiOp::Create(self.create()),
            15..25 => MultiOp::Delete { path: self.path(), version: self.version() },
            25..35 => MultiOp::SetData { path: self.path(), data: self.data(), version: self.version() },
            35..40 => MultiOp::Check { path: self.path(), version: self.version() },
            _ => self.read_op(),
        }
    }

    fn read_op(&mut self) -> MultiOp {
        match self.rng.u32(..41) {
            0..20 => MultiOp::GetData { path: self.path() },
            20..40 => MultiOp::GetChildren { path: self.path() },
            _ => MultiOp::Check { path: self.path(), version: -1 },
        }
    }

    fn set_watches(&mut self, zxid: i64) -> Request {
        Request::SetWatches(Box::new(SetWatches {
            relative_zxid: zxid - self.rng.i64(0..40),
            data: self.several(2, Self::path),
            exist: self.several(2, Self::path),
            child: self.several(2, Self::path),
            persistent: self.several(1, Self::path),
            recursive: self.several(1, Self::path),
        }))
    }

    fn rare_request(&mut self) -> Request {
        match self.rng.u32(..12) {
            0..=4 => login(self.pick(&["ann:pw", "bob:pw", "ann:wrong", "nobody"])),
            5 => Request::Auth {
                scheme: self.pick(&["ip", "world", "no"]).into(),
                credentials: Secret::default(),
            },
            6 => Request::Sasl { token: Secret::default() },
            7 => Request::Reconfig(Reconfig {
                joining: None,
                leaving: None,
                new_members: None,
                from_config: -1,
            }),
            8 => Request::CloseSession,
            9 => Request::Ping,
            _ => Request::WhoAmI,
        }
    }

    pub(crate) fn request(&mut self, zxid: i64) -> Request {
        let (path, watch) = (self.path(), self.rng.bool());
        match self.rng.u32(..100) {
            0..18 => Request::Create(self.create()),
            18..29 => Request::Delete { path, version: self.version() },
            29..38 => Request::SetData { path, data: self.data(), version: self.version() },
            38..41 => Request::SetAcl { path: self.own_path(), acl: self.acl(), version: self.version() },
            41..53 => Request::Multi(self.several(4, Self::write_op)),
            53..56 => Request::MultiRead(self.several(4, Self::read_op)),
            56..62 => Request::Exists { path, watch },
            62..68 => Request::GetData { path, watch },
            68..72 => Request::GetChildren { path, watch },
            72..76 => Request::GetChildren2 { path, watch },
            76..79 => Request::GetAcl { path },
            79..83 => Request::AddWatch { path, mode: self.pick(AddWatchMode::ALL) },
            // Apache ZooKeeper 3.8.0 can trip over a path with no slash here.
            83..86 => Request::CheckWatches { path: self.own_path(), kind: self.pick(WatcherType::ALL) },
            86..90 => Request::RemoveWatches { path, kind: self.pick(WatcherType::ALL) },
            90 | 91 => self.set_watches(zxid),
            92 => Request::GetEphemerals { prefix: path },
            93 => Request::GetAllChildrenNumber { path },
            94 => Request::Sync { path },
            _ => self.rare_request(),
        }
    }

    /// The request's opcode and body, now and then damaged.
    pub(crate) fn encode(&mut self, request: &Request) -> (i32, Vec<u8>) {
        let (opcode, mut body) = (request.opcode().code(), body_of(request).to_vec());
        match self.rng.u32(..400) {
            0..6 => body.truncate(self.rng.usize(..=body.len())),
            6..10 => body.extend(b"trailing"),
            10 => return (self.pick(&[10, 23, 99, 108, -2]), body),
            _ => {}
        }
        (opcode, body)
    }
}
