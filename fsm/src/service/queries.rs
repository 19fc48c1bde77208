use std::ops::Bound;

use muster_filter::Filter;
use muster_proto::v1::{GetServiceRequest, Health, Instance, Reason, ServiceSummary};
use muster_proto::{Error, message, namespace_or_default};

use super::choose::Choice;
use super::space::{Service, Space, Text, decode, start_of};
use crate::{MayGoOn, Query, Rights, State, Topic};

const ALL_NAMESPACES: &str = "*";
const MAX_TAGS: usize = 64;

/// The namespaces that `pattern` names and that hold instances, in order.
pub(super) fn spaces<'a>(state: &'a State, pattern: &str) -> Vec<(&'a Text, &'a Space)> {
    match namespace_or_default(pattern) {
        ALL_NAMESPACES => state.services.spaces.iter().collect(),
        name => state.services.spaces.get_key_value(name).into_iter().collect(),
    }
}

/// `row` as a read shows it; `None` if the read leaves it out.
pub(super) fn shown(mut row: Instance, state: &State, include_critical: bool) -> Option<Instance> {
    row.modify_index = row.modify_index.max(state.restored_index);
    (include_critical || row.status() == Health::Passing).then_some(row)
}

pub(super) fn summary(
    namespace: &str,
    name: &str,
    service: &Service,
    tags: Vec<String>,
) -> ServiceSummary {
    let (passing, critical) = service.instances.by_health();
    message!(ServiceSummary {
        namespace: namespace.to_owned(),
        name: name.to_owned(),
        tags,
        passing,
        critical,
        warning: service.instances.warning(),
    })
}

/// Its index moves with any instance of the namespace, as Nomad's clients expect.
#[derive(Default)]
pub struct ListServices {
    pub namespace: String,
    pub prefix: String,
    pub include_critical: bool,
    pub include_held: bool,
    /// As in Consul, a caller that may read no service gets an empty list.
    pub denies_nobody: bool,
}

impl Query for ListServices {
    type Answer = Vec<ServiceSummary>;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(self.denies_nobody || rights.may_list(&self.namespace))
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        Topic::Services
    }

    fn index(&self, state: &State) -> u64 {
        let services = &state.services;
        let released = match namespace_or_default(&self.namespace) {
            ALL_NAMESPACES => services.index,
            name => services.spaces.get(name).map_or(services.departure_index, |space| space.index),
        };
        released.max(state.holds.index_if(self.include_held))
    }

    fn answer(&self, state: &State, rights: &Rights) -> Vec<ServiceSummary> {
        let state = &*state.showing(state.holds.instances_if(self.include_held));
        // An empty string's pointer dangles, and glibc's AVX-512 `memcmp` stalls on such an address
        // even when it compares nothing.
        let has_prefix = |name: &str| self.prefix.is_empty() || name.starts_with(&self.prefix);
        let mut summaries = Vec::new();
        for (namespace, space) in spaces(state, &self.namespace) {
            let mut all_tags = space.tags.range(start_of(&self.prefix)..).peekable();
            let services = space.services.range(Text::from(&*self.prefix)..);
            for (name, service) in services.take_while(|(name, _)| has_prefix(name)) {
                let tags = std::iter::from_fn(|| all_tags.next_if(|((of, _), _)| of == name));
                let tags = tags.filter(|(_, count)| count.any(self.include_critical));
                let tags = tags.map(|((_, tag), _)| String::from(&**tag)).collect();
                if service.instances.any(self.include_critical)
                    && rights.may_read_service(namespace, name)
                {
                    summaries.push(summary(namespace, name, service, tags));
                }
            }
        }
        summaries
    }

    fn cost(&self, state: &State) -> usize {
        let spaces = spaces(state, &self.namespace).into_iter();
        spaces.map(|(_, space)| space.services.len() + space.tags.len()).sum::<usize>()
            + state.holds.cost_if(self.include_held)
    }
}

pub struct GetService {
    namespace: String,
    name: Text,
    filter: Option<Filter<Instance>>,
    tags: Vec<String>,
    /// The datacenter that is preferred, or empty.
    near: String,
    /// The namespace and id at which the page starts.
    start: Option<(String, Text)>,
    reverse: bool,
    page_size: usize,
    choice: Option<Choice>,
    include_critical: bool,
    include_held: bool,
}

#[derive(Debug)]
pub struct Page {
    pub instances: Vec<Instance>,
    /// Empty on the last page.
    pub next_token: String,
}

impl TryFrom<GetServiceRequest> for GetService {
    type Error = Error;

    fn try_from(request: GetServiceRequest) -> Result<Self, Error> {
        let given = |text: &String| !text.is_empty();
        let split_token = |token: String| {
            let (namespace, id) = token.split_once('.').unwrap_or((&token, ""));
            (namespace.to_owned(), id.into())
        };
        Ok(Self {
            namespace: request.namespace,
            name: request.name.into(),
            filter: Filter::parse_if_given(&request.filter)?,
            tags: checked_tags(request.tags)?,
            near: request.near,
            start: Some(request.next_token).filter(given).map(split_token),
            reverse: request.reverse,
            include_critical: request.include_critical,
            include_held: request.include_uninitialized,
            // As in Nomad, a negative size gives an empty page.
            page_size: match request.per_page {
                0 => usize::MAX,
                size => size.try_into().unwrap_or(0),
            },
            choice: Some(request.choose)
                .filter(given)
                .map(|text| Choice::parse(&text))
                .transpose()?,
        })
    }
}

/// An empty tag is a script's unset variable, and narrows nothing.
fn checked_tags(mut tags: Vec<String>) -> Result<Vec<String>, Error> {
    tags.retain(|tag| !tag.is_empty());
    if tags.len() > MAX_TAGS {
        return Err(Reason::Invalid.because(format!("tag: the limit is {MAX_TAGS}")));
    }
    Ok(tags)
}

impl GetService {
    /// The service's instances in one namespace, from the page's start on, in the order asked for.
    fn instances_in<'a>(
        &self,
        namespace: &'a str,
        space: &'a Space,
    ) -> Box<dyn Iterator<Item = Instance> + 'a> {
        let mut low = Bound::Included(start_of(&self.name));
        let mut high = Bound::Excluded(start_of(&format!("{}\0", self.name)));
        match &self.start {
            Some((start, id)) if start == namespace => {
                let near_end = if self.reverse { &mut high } else { &mut low };
                *near_end = Bound::Included((self.name.clone(), id.clone()));
            }
            Some((start, _)) if (namespace < start.as_str()) != self.reverse => {
                return Box::new(std::iter::empty());
            }
            _ => {}
        }
        let rows = space.rows.range((low, high));
        let decoded = move |(key, row)| decode(namespace, key, row);
        if self.reverse { Box::new(rows.rev().map(decoded)) } else { Box::new(rows.map(decoded)) }
    }
}

impl Query for GetService {
    type Answer = Page;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(self.is_filtered() || rights.may_read_service(&self.namespace, &self.name))
    }

    fn is_filtered(&self) -> bool {
        self.namespace == ALL_NAMESPACES
    }

    fn topic(&self) -> Topic {
        Topic::service(&self.name)
    }

    fn index(&self, state: &State) -> u64 {
        self.index_of_readable(state, &Rights::UNCHECKED)
    }

    fn index_of_readable(&self, state: &State, rights: &Rights) -> u64 {
        let spaces = spaces(state, &self.namespace)
            .into_iter()
            .filter(|(namespace, _)| rights.may_read_service(namespace, &self.name));
        let newest =
            spaces.filter_map(|(_, space)| Some(space.services.get(&self.name)?.index)).max();
        let released = match newest {
            Some(index) if self.namespace != ALL_NAMESPACES => index,
            // The namespace that held the highest index may just have emptied.
            _ => newest.unwrap_or(0).max(state.services.departure_index),
        };
        released.max(state.holds.index_if(self.include_held))
    }

    fn answer(&self, state: &State, rights: &Rights) -> Page {
        self.answer_while(state, rights, &|| true)
    }

    fn is_costly(&self) -> bool {
        self.filter.as_ref().is_some_and(Filter::is_costly)
    }

    fn answer_while(&self, state: &State, rights: &Rights, may_go_on: MayGoOn) -> Page {
        let state = &*state.showing(
            state
                .holds
                .instances_if(self.include_held)
                .filter(|hold| hold.held().name == *self.name),
        );
        let mut spaces = spaces(state, &self.namespace);
        spaces.retain(|(namespace, _)| rights.may_read_service(namespace, &self.name));
        if self.reverse {
            spaces.reverse();
        }
        let matches = |row: &Instance| {
            self.tags.iter().all(|tag| row.tags.contains(tag))
                && self.filter.as_ref().is_none_or(|filter| filter.matches(row, may_go_on))
        };
        // The whole service decides this, so that all of its pages agree.
        let stays_near = !self.near.is_empty()
            && spaces
                .iter()
                .flat_map(|(namespace, space)| space.instances_of(namespace, &self.name))
                .filter_map(|row| shown(row, state, false))
                .any(|row| row.datacenter == self.near && matches(&row));
        let all =
            spaces.into_iter().flat_map(|(namespace, space)| self.instances_in(namespace, space));
        let all = all.filter_map(|row| shown(row, state, self.include_critical));
        let mut matching =
            all.filter(|row| (!stays_near || row.datacenter == self.near) && matches(row));
        let mut instances: Vec<Instance> = matching.by_ref().take(self.page_size).collect();
        let next = matching.next().map(|next| format!("{}.{}", next.namespace, next.id));
        if let Some(choice) = &self.choice {
            choice.apply(&mut instances);
        }
        Page { instances, next_token: next.unwrap_or_default() }
    }

    fn cost(&self, state: &State) -> usize {
        let spaces = spaces(state, &self.namespace).into_iter();
        let rows =
            spaces.filter_map(|(_, space)| Some(space.services.get(&self.name)?.instances.all()));
        (rows.sum::<usize>() + state.holds.cost_if(self.include_held))
            .saturating_mul(self.filter.as_ref().map_or(1, Filter::cost))
    }
}
