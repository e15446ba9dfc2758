//! The zone that a step's databases imply for times that have none.

use std::sync::Arc;

use rowcall_common::text::quoted;
use rowcall_record::convert::DefaultZone;
use rowcall_record::{Origin, Record, Result, Shape, ShapeCache};

use crate::BlockingSession;

/// Gives records that zone, wherever they come from.
#[derive(Default)]
pub(crate) struct StepZone {
    zone: DefaultZone,
    /// The last origin seen, and its copy with the zone.
    origins: Option<(Arc<Origin>, Arc<Origin>)>,
    shapes: ShapeCache<Arc<Shape>>,
}

impl StepZone {
    /// `sessions` lead to the databases that the records come from or go to.
    pub fn of<'a>(sessions: impl IntoIterator<Item = &'a BlockingSession>) -> Result<Self> {
        Ok(Self { zone: default_zone(sessions)?, ..Self::default() })
    }

    #[inline]
    pub fn apply(&mut self, record: &mut Record) -> Result<()> {
        let is_utc = |zone: &DefaultZone| matches!(zone, DefaultZone::Utc);
        if is_utc(&self.zone) || !is_utc(&record.shape.origin.notation.default_zone) {
            return Ok(());
        }
        let Self { zone, origins, shapes } = self;
        let shape = shapes.get(&record.shape, |shape| {
            origins.take_if(|(seen, _)| !Arc::ptr_eq(seen, &shape.origin));
            let (_, origin) = origins.get_or_insert_with(|| {
                let mut origin = Origin::clone(&shape.origin);
                origin.notation.default_zone = zone.clone();
                (shape.origin.clone(), Arc::new(origin))
            });
            Ok(Arc::new(Shape { origin: origin.clone(), ..shape.clone() }))
        })?;
        record.reshape(shape);
        Ok(())
    }
}

fn default_zone<'a>(
    sessions: impl IntoIterator<Item = &'a BlockingSession>,
) -> Result<DefaultZone> {
    let in_doubt = |cause: String| Ok(DefaultZone::InDoubt(cause.into()));
    let mut agreed = None;
    for session in sessions {
        let name = quoted(session.source.name());
        let Some(timezone) = session.source.timezone() else {
            let Some(zone) = session.call(async |it| it.zone().await)? else { continue };
            return in_doubt(format!(
                "the source {name} is in the zone {}, not in UTC; name the zone of such times \
                 with timezone, in the reader or under [sources]",
                quoted(&zone)
            ));
        };
        let (first, zone) = *agreed.get_or_insert((session.source.name(), timezone));
        if zone.name != timezone.name {
            return in_doubt(format!(
                "the sources {} and {name} differ in their timezone; give the reader a timezone",
                quoted(first)
            ));
        }
    }
    Ok(agreed.map_or(DefaultZone::Utc, |(_, zone)| DefaultZone::Known(zone.rules.clone())))
}
