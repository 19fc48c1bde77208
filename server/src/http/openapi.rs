//! The OpenAPI description of the routes.

use muster_proto::limits::IDEMPOTENCY_KEY_BYTES;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::context::RequestContext;
use super::parameters;
use super::reply::Reply;
use super::route::{Media, Route};

const INTRODUCTION: &str = "Any server takes any request. Every PUT is also served as a POST. An error is \
    plain text, and its header `X-Muster-Error` names the reason. Consul's API has a listener of its own, \
    and is not described here.";
const ERRORS: [(&str, &str); 10] = [
    ("400", "The request is invalid. The text names the field and the cause."),
    ("403", "The caller lacks the right."),
    ("404", "There is no such record."),
    ("405", "The path does not take this method."),
    ("409", "The request conflicts with the state, or with the cluster's version."),
    ("413", "The request is too large."),
    ("429", "The server is over a limit, and has applied nothing. Try again later."),
    ("500", "The region is unknown, or the server has failed."),
    ("503", "Nothing was applied. Try again, on any server."),
    ("504", "The write may have been applied. Repeat it with the same `Idempotency-Key`."),
];

pub(super) fn routes() -> Vec<Route> {
    vec![Route::get("/v1/openapi.json", description).does("Get this description").gives::<Value>()]
}

/// It holds no data of the cluster, so it needs no token.
async fn description(context: RequestContext) -> Reply {
    context.pipeline().authorizer.admit(&context.call)?;
    Ok(context.description().into_response())
}

/// A field that an answer always has may be optional in a request, so each direction has its own schemas.
struct Schemas {
    requests: SchemaGenerator,
    answers: SchemaGenerator,
}

pub(super) fn describe(routes: &[Route]) -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = "/components/schemas".into();
    let mut schemas = Schemas {
        requests: settings.clone().for_deserialize().into_generator(),
        answers: settings.for_serialize().into_generator(),
    };
    let mut paths = json!({});
    for route in routes {
        paths[route.path][route.method] = operation(route, &mut schemas);
    }
    let mut definitions = schemas.requests.take_definitions(true);
    definitions.extend(schemas.answers.take_definitions(true));
    json!({
        "openapi": "3.1.0",
        "info": {"title": "muster", "version": env!("CARGO_PKG_VERSION"), "description": INTRODUCTION},
        "security": [{}, {"token": []}, {"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": definitions,
            "parameters": parameters::all(),
            "responses": ERRORS.into_iter().map(|(status, text)| (status, error(text))).collect::<Value>(),
            "securitySchemes": {
                "token": {"type": "apiKey", "in": "header", "name": "X-Muster-Token"},
                "bearer": {"type": "http", "scheme": "bearer"},
            },
        },
    })
}

fn operation(route: &Route, schemas: &mut Schemas) -> Value {
    let reference = |kind, name| json!({"$ref": format!("#/components/{kind}/{name}")});
    let mut responses: Value =
        ERRORS.into_iter().map(|(status, _)| (status, reference("responses", status))).collect();
    let answers = content(&route.answers, &mut schemas.answers);
    responses["200"] = json!({"description": "Success.", "content": answers});
    if route.parameters.contains(&"wait") {
        let description = "The index to give as `index`, in order to wait for a change.";
        let index =
            json!({"description": description, "required": true, "schema": {"type": "integer"}});
        responses["200"]["headers"] = json!({"X-Nomad-Index": index});
    }
    if route.is_health_report {
        let forms = content(&[&route.answers[..], &[Media::Text]].concat(), &mut schemas.answers);
        responses["429"] = json!({"description": "A server is unhealthy.", "content": forms});
    }

    let is_write = route.method != "get";
    let common = ["region", "pretty"].into_iter().chain(is_write.then_some("idempotency_token"));
    let in_query = route.parameters.iter().copied().chain(common);
    let parameters = path_parameters(route.path)
        .chain(in_query.map(|name| reference("parameters", name)))
        .chain(is_write.then(idempotency_key));
    let mut operation = json!({
        "operationId": route.handler_name.replace("::", "_"),
        "tags": [route.handler_name.split("::").next()],
        "summary": route.summary,
        "parameters": parameters.collect::<Value>(),
        "responses": responses,
    });
    if let Some(body) = route.body {
        operation["requestBody"] = json!({"content": content(&[body], &mut schemas.requests)});
    }
    operation
}

fn path_parameters(path: &str) -> impl Iterator<Item = Value> {
    let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let schema = json!({"type": "string", "minLength": 1});
    names.map(move |name| {
        json!({"name": name, "in": "path", "required": true, "schema": schema, "example": "web"})
    })
}

fn idempotency_key() -> Value {
    json!({
        "name": "Idempotency-Key",
        "in": "header",
        "description": "A write that is repeated with the same key applies once.",
        "schema": {"type": "string", "pattern": "^[!-~]*$", "maxLength": IDEMPOTENCY_KEY_BYTES},
    })
}

fn content(forms: &[Media], generator: &mut SchemaGenerator) -> Value {
    let describe = |media: &Media| match media {
        Media::Json(schema) => ("application/json", json!({"schema": schema(generator)})),
        Media::Text => ("text/plain", json!({"schema": {"type": "string"}})),
        Media::Binary => {
            ("application/octet-stream", json!({"schema": {"type": "string", "format": "binary"}}))
        }
    };
    forms.iter().map(describe).collect()
}

fn error(description: &str) -> Value {
    let reason =
        json!({"description": "The reason.", "required": true, "schema": {"type": "string"}});
    json!({
        "description": description,
        "headers": {"X-Muster-Error": reason},
        "content": {"text/plain": {"schema": {"type": "string"}}},
    })
}
