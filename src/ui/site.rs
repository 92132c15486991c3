//! What the views share: the cluster as the user may see it, and the form of a reply.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde_json::Value;

use crate::control::Settings;
use crate::inspect::Replica;
use crate::kubernetes::live::Live;
use crate::kubernetes::reader::Reader;
use crate::kubernetes::wall_time;
use crate::translate::objects::Object;

/// Why there is nothing to show at an address. The page prints it.
pub struct NotFound(pub String);

pub type Reply = Result<Response, NotFound>;

pub struct Site {
    reader: Reader,
    live: Live,
    settings: Settings,
}

/// The objects at one moment.
pub struct Seen {
    pub objects: Vec<Object>,
    /// The leader's. None if the user may read only one namespace.
    pub settings: Option<Settings>,
}

impl NotFound {
    pub fn for_lack_of_access() -> Self {
        Self("This view takes read access to the whole cluster.".into())
    }
}

impl IntoResponse for NotFound {
    fn into_response(self) -> Response {
        (StatusCode::NOT_FOUND, self.0).into_response()
    }
}

pub fn reply(content: Value) -> Reply {
    Ok(([(CONTENT_TYPE, "application/json")], content.to_string()).into_response())
}

impl Site {
    pub fn new(reader: Reader, live: Live, settings: Settings) -> Self {
        Self { reader, live, settings }
    }

    pub fn live(&self) -> &Live {
        &self.live
    }

    /// Reads a namespace with the user's own credentials. An error if the page does not show that namespace.
    pub fn reader_of(&self, namespace: &str) -> Result<Reader, NotFound> {
        match self.live.only_namespace.as_ref().filter(|only| *only != namespace) {
            Some(only) => Err(NotFound(format!("This page shows only namespace {only}."))),
            None => Ok(Reader { namespace: namespace.into(), ..self.reader.clone() }),
        }
    }

    /// Works out a view on another thread, so that the watches go on meanwhile.
    pub async fn view(&self, view: impl FnOnce(Seen) -> Reply + Send + 'static) -> Reply {
        let seen = Seen {
            objects: self.live.state().objects().cloned().collect(),
            settings: self.live.only_namespace.is_none().then(|| self.settings.clone()),
        };
        let outcome = tokio::task::spawn_blocking(|| view(seen)).await;
        outcome.unwrap_or_else(|_| Ok(StatusCode::INTERNAL_SERVER_ERROR.into_response()))
    }
}

impl Seen {
    pub fn into_replica(self) -> Result<Replica, NotFound> {
        Ok(Replica::new(
            self.objects,
            self.settings.ok_or_else(NotFound::for_lack_of_access)?,
            wall_time(),
        ))
    }
}
