package sandbox

import (
	"errors"
	"fmt"
)

// Code is the kind of a failure. Each dialect maps it to a status of its own.
type Code string

// The kinds of failure.
const (
	CodeInvalid              Code = "invalid_request"
	CodeUnauthorized         Code = "unauthorized"
	CodeForbidden            Code = "forbidden"
	CodeNotFound             Code = "not_found"
	CodeConflict             Code = "conflict"
	CodeIdempotencyConflict  Code = "idempotency_conflict"
	CodeFailedPrecondition   Code = "failed_precondition"
	CodeRateLimited          Code = "rate_limited"
	CodeQuotaExceeded        Code = "quota_exceeded"
	CodeCapacityUnavailable  Code = "capacity_unavailable"
	CodeUnavailable          Code = "service_unavailable"
	CodeInternal             Code = "internal"
	CodeOperationFailed      Code = "operation_failed"
	CodeIncompatibleSnapshot Code = "incompatible_snapshot"
	CodeDamagedSnapshot      Code = "damaged_snapshot"
	CodeHostLost             Code = "host_lost"
	CodeRuntimeFailure       Code = "runtime_failure"
)

// Error is a failure that the caller may see. Any other error is internal: it
// is logged, and the caller learns only that something went wrong.
type Error struct {
	Code    Code     `json:"code"`
	Message string   `json:"message"`
	Details []Detail `json:"details,omitempty"`
}

// Detail is a fact about an Error that programs can match.
type Detail struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

func (e *Error) Error() string { return e.Message }

// With returns a copy of e with one more detail.
func (e *Error) With(key, value string) *Error {
	details := append(append([]Detail(nil), e.Details...), Detail{key, value})
	return &Error{Code: e.Code, Message: e.Message, Details: details}
}

// Errorf makes an Error. The message is shown to the caller, so it must hold no secret.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Invalid refuses the value of one field of a request.
func Invalid(field, format string, args ...any) error {
	return Errorf(CodeInvalid, "%s: %s", field, fmt.Sprintf(format, args...)).With("field", field)
}

// NotFound is also the answer for what belongs to another organization.
func NotFound(kind, id string) *Error {
	return Errorf(CodeNotFound, "%s %s was not found", kind, id)
}

// CodeOf returns the code of the Error that err wraps, or CodeInternal.
func CodeOf(err error) Code {
	if public, ok := errors.AsType[*Error](err); ok {
		return public.Code
	}
	return CodeInternal
}
