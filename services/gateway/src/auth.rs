use axum::{
    extract::{Request, State},
    http::header::{AUTHORIZATION, WWW_AUTHENTICATE},
    middleware::Next,
    response::{IntoResponse, Response},
};
use subtle::ConstantTimeEq;

use crate::{
    App,
    problem::{Code, Problem},
};

pub(crate) async fn require_token(State(app): State<App>, request: Request, next: Next) -> Response {
    let credentials =
        request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    match credentials {
        Some((scheme, token))
            if scheme.eq_ignore_ascii_case("bearer")
                && token.trim().as_bytes().ct_eq(app.token.as_bytes()).into() =>
        {
            next.run(request).await
        }
        _ => {
            let problem =
                Problem::new(Code::Unauthorized, "send the gateway's token as `Authorization: Bearer TOKEN`");
            ([(WWW_AUTHENTICATE, "Bearer")], problem).into_response()
        }
    }
}
