//! Writes maps as rows. Each call takes effect at once.

use crate::Project;

/// A row of `bt_nodemap`.
pub struct Map<'p> {
    project: &'p Project,
    id: String,
}

/// A relation, or a finally node, with a node of its own whose id is `MAP.RELAID`.
pub struct Step<'m> {
    map: &'m Map<'m>,
    relaid: String,
}

impl Project {
    /// Inserts an empty tree map.
    pub fn map(&self, id: &str) -> Map<'_> {
        self.sql(&format!("INSERT INTO bt_nodemap (nodemapid) VALUES ('{id}')"));
        Map { project: self, id: id.to_owned() }
    }
}

impl Map<'_> {
    /// Sets columns of the map, as in `maxparallel = 1`.
    pub fn set(&self, columns: &str) -> &Self {
        let id = &self.id;
        self.project.sql(&format!("UPDATE bt_nodemap SET {columns} WHERE nodemapid = '{id}'"));
        self
    }

    /// Adds a relation that runs the task of this name.
    pub fn step(&self, relaid: &str, task: &str) -> Step<'_> {
        self.relation(relaid, 0, &self.node(relaid, task))
    }

    /// Adds a relation that runs another map.
    pub fn submap(&self, relaid: &str, map: &str) -> Step<'_> {
        self.relation(relaid, 1, map)
    }

    /// Adds the finally node `finally/ORDERCODE`.
    pub fn finally(&self, ordercode: u32, task: &str) -> Step<'_> {
        let relaid = format!("finally{ordercode}");
        let (map, node) = (&self.id, self.node(&relaid, task));
        self.project.sql(&format!(
            "INSERT INTO bt_finynoderela (nodemapid, ordercode, nodeid)
             VALUES ('{map}', {ordercode}, '{node}')"
        ));
        Step { map: self, relaid }
    }

    fn node(&self, relaid: &str, task: &str) -> String {
        let id = format!("{}.{relaid}", self.id);
        self.project.sql(&format!("INSERT INTO bt_nodes (nodeid, name) VALUES ('{id}', '{task}')"));
        id
    }

    fn relation(&self, relaid: &str, of_type: u8, source: &str) -> Step<'_> {
        self.project.sql(&format!(
            "INSERT INTO bt_treenodemaprela (nodemapid, relaid, type, sourceid)
             VALUES ('{}', '{relaid}', {of_type}, '{source}')",
            self.id
        ));
        Step { map: self, relaid: relaid.to_owned() }
    }
}

impl Step<'_> {
    /// Sets columns of the node, as in `rerun = 2, retrydelay = 0`.
    pub fn set(&self, columns: &str) -> &Self {
        let node = format!("{}.{}", self.map.id, self.relaid);
        self.map.project.sql(&format!("UPDATE bt_nodes SET {columns} WHERE nodeid = '{node}'"));
        self
    }

    pub fn after(&self, parentids: &str) -> &Self {
        self.set_relation("parentids", parentids)
    }

    pub fn splitby(&self, parameter: &str) -> &Self {
        self.set_relation("splitby", parameter)
    }

    pub fn runif(&self, condition: &str) -> &Self {
        self.set_relation("runif", condition)
    }

    fn set_relation(&self, column: &str, value: &str) -> &Self {
        let Map { project, id } = self.map;
        project.sql(&format!(
            "UPDATE bt_treenodemaprela SET {column} = {} WHERE nodemapid = '{id}' AND relaid = '{}'",
            project.quote(value),
            self.relaid
        ));
        self
    }
}
