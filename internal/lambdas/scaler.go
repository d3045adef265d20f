package lambdas

import (
	"context"

	"github.com/aws/aws-lambda-go/cfn"
	"github.com/aws/aws-lambda-go/lambda"
	"github.com/aws/aws-sdk-go-v2/aws"

	"sandbar/internal/scaling"
	"sandbar/internal/settings"
)

// scalerEvent is a tick of the schedule, a lifecycle action from EventBridge,
// or a request of CloudFormation's.
type scalerEvent struct {
	cfn.Event

	DetailType string `json:"detail-type"`
	Detail     struct {
		AutoScalingGroupName string
		LifecycleHookName    string
		EC2InstanceID        string `json:"EC2InstanceId"`
	} `json:"detail"`
}

// NewScaler makes a pass over the Auto Scaling group for each event. As a custom
// resource, it removes the hosts' queues when the stack is deleted.
func NewScaler(set settings.Scaler, cloud aws.Config) lambda.Handler {
	scaler := scaling.New(set, cloud)
	resource := cfn.LambdaWrap(func(ctx context.Context, event cfn.Event) (id string, _ map[string]any, err error) {
		if event.RequestType == cfn.RequestDelete {
			err = scaler.RemoveQueues(ctx)
		}
		// Another id would be a replacement, and end in a Delete.
		return set.Name + "-host-queues", nil, err
	})
	return lambda.NewHandler(func(ctx context.Context, event scalerEvent) error {
		if event.RequestType != "" {
			_, err := resource(ctx, event.Event)
			return err
		}
		hooked := ""
		if detail := event.Detail; event.DetailType == "EC2 Instance-terminate Lifecycle Action" &&
			detail.AutoScalingGroupName == set.Group && detail.LifecycleHookName == set.Hook {
			hooked = detail.EC2InstanceID
		}
		return scaler.Pass(ctx, hooked)
	})
}
