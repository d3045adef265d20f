package scaling

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/smithy-go"
)

// group is the Auto Scaling group and its termination hook.
type group struct {
	api        *autoscaling.Client
	name, hook string
}

// describe returns nil if there is no group, as early in a first deployment.
func (g group) describe(ctx context.Context) (*Fleet, error) {
	reply, err := g.api.DescribeAutoScalingGroups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{g.name}})
	if err != nil {
		return nil, fmt.Errorf("describe group %s: %w", g.name, err)
	}
	if len(reply.AutoScalingGroups) == 0 {
		return nil, nil
	}
	found := reply.AutoScalingGroups[0]
	fleet := &Fleet{Min: int(aws.ToInt32(found.MinSize)), Max: int(aws.ToInt32(found.MaxSize)), Desired: int(aws.ToInt32(found.DesiredCapacity))}
	for _, each := range found.Instances {
		fleet.Instances = append(fleet.Instances, &Instance{
			ID: aws.ToString(each.InstanceId), Type: aws.ToString(each.InstanceType),
			Phase: phaseOf(each.LifecycleState), Protected: aws.ToBool(each.ProtectedFromScaleIn),
		})
	}
	return fleet, nil
}

func phaseOf(state types.LifecycleState) Phase {
	switch {
	case state == types.LifecycleStateInService || strings.HasPrefix(string(state), string(types.LifecycleStatePending)):
		return Active
	case state == types.LifecycleStateTerminating:
		return Leaving
	case state == types.LifecycleStateTerminatingWait:
		return Hooked
	}
	return Aside
}

func (g group) setDesired(ctx context.Context, capacity int) error {
	if _, err := g.api.SetDesiredCapacity(ctx, &autoscaling.SetDesiredCapacityInput{
		AutoScalingGroupName: &g.name, DesiredCapacity: aws.Int32(int32(capacity)),
	}); err != nil {
		return fmt.Errorf("set the desired capacity of %s to %d: %w", g.name, capacity, err)
	}
	return nil
}

func (g group) terminate(ctx context.Context, t Termination) error {
	if _, err := g.api.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
		InstanceId: &t.Instance, ShouldDecrementDesiredCapacity: &t.Shrink,
	}); err != nil {
		return fmt.Errorf("terminate %s: %w", t.Instance, err)
	}
	return nil
}

func (g group) heartbeat(ctx context.Context, instance string) error {
	_, err := g.api.RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
		AutoScalingGroupName: &g.name, LifecycleHookName: &g.hook, InstanceId: &instance,
	})
	return g.hookError("prolong", instance, err)
}

func (g group) complete(ctx context.Context, instance string) error {
	_, err := g.api.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: &g.name, LifecycleHookName: &g.hook, InstanceId: &instance, LifecycleActionResult: aws.String("CONTINUE"),
	})
	return g.hookError("complete", instance, err)
}

// hookError is nil if the action was over already. AWS has no code of its own for that.
func (g group) hookError(verb, instance string, err error) error {
	refusal, refused := errors.AsType[smithy.APIError](err)
	if err == nil || refused && strings.Contains(refusal.ErrorMessage(), "No active Lifecycle Action") {
		return nil
	}
	return fmt.Errorf("%s hook %s for %s: %w", verb, g.hook, instance, err)
}
