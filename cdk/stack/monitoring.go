package stack

import (
	"cmp"
	"fmt"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awscloudwatch"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslogs"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssns"
	"github.com/aws/aws-cdk-go/awscdk/v2/interfaces/interfacesawscloudwatch"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"

	"sandbar/internal/control/cloudwatch"
	"sandbar/internal/scaling"
)

// metricBootFailures counts the lines that hostboot logs when it refuses or rolls back a release, or cannot build a template.
const metricBootFailures = "HostbootFailures"

// source is where metrics come from.
type source struct {
	namespace  string
	dimensions map[string]*string
	// label tells sources apart that have the same metrics.
	label string
}

func (s source) metric(name, statistic string, minutes int) awscloudwatch.Metric {
	props := &awscloudwatch.MetricProps{
		Namespace: &s.namespace, MetricName: &name, Statistic: &statistic, Period: awscdk.Duration_Minutes(jsii.Number(minutes)),
	}
	if s.dimensions != nil {
		props.DimensionsMap = &s.dimensions
	}
	return awscloudwatch.NewMetric(props)
}

type sources struct {
	own, boot, gateway, balancer, targets, queue, table source
	functions                                           []source
}

type alarm struct {
	from              source
	metric, statistic string
	// It fires at threshold or more in each of so many periods, by default one period of five minutes.
	threshold        float64
	periods, minutes int
	// below fires under the threshold instead; needsData fires on silence too.
	below, needsData bool
	meaning          string
}

func (d deployment) alarms(s sources) []alarm {
	alarms := []alarm{
		// With a floor of zero, no open host is normal and only silence fires.
		{from: s.own, metric: cloudwatch.MetricOpenHosts, statistic: "Maximum", threshold: float64(min(d.Hosts.Min, 1)), below: true, needsData: true,
			meaning: "No host takes sandboxes, or the reconciler is not running"},
		{from: s.own, metric: cloudwatch.MetricLostHosts, statistic: "Maximum", threshold: 1, meaning: "A host's lease lapsed"},
		{from: s.own, metric: cloudwatch.MetricQuarantinedHosts, statistic: "Maximum", threshold: 1, meaning: "A host failed three starts in a row"},
		{from: s.own, metric: cloudwatch.MetricDiskPressureHosts, statistic: "Minimum", threshold: 1, periods: 2, meaning: "A host's volume is full"},
		{from: s.own, metric: cloudwatch.MetricStuckVMs, statistic: "Minimum", threshold: 1, periods: 2, meaning: "A VM cannot be cleaned up"},
		{from: s.own, metric: cloudwatch.MetricSavesBehind, statistic: "Maximum", threshold: 1, periods: 3,
			meaning: "A host does not get running sandboxes' disks into S3 in time"},
		{from: s.own, metric: cloudwatch.MetricWaiting, statistic: "Sum", threshold: 1, periods: 15, minutes: 1, meaning: "Operations have waited for room for 15 minutes"},
		{from: s.own, metric: cloudwatch.MetricFailed, statistic: "Maximum", threshold: 5, meaning: "Hosts cannot finish work"},
		{from: s.own, metric: cloudwatch.MetricAbandoned, statistic: "Sum", threshold: 1, meaning: "An operation was given up"},
		{from: s.own, metric: cloudwatch.MetricAPIErrors, statistic: "Sum", threshold: 10, meaning: "The API answers with server errors"},
		{from: s.own, metric: scaling.MetricMissing, statistic: "Minimum", threshold: 1, periods: 9, needsData: true,
			meaning: "Wanted hosts have not come for 45 minutes, or the scaler is not running"},
		{from: s.own, metric: scaling.MetricReplaced, statistic: "Maximum", threshold: 1, meaning: "The scaler replaced an instance whose host was silent"},
		{from: s.own, metric: scaling.MetricOverdue, statistic: "Maximum", threshold: 1, meaning: "A leaving host cannot get rid of its sandboxes"},
		{from: s.boot, metric: metricBootFailures, statistic: "Sum", threshold: 1, meaning: "A host refused or rolled back a release, or could not build a template"},
		{from: s.gateway, metric: "5xx", statistic: "Sum", threshold: 50, meaning: "API Gateway answers with server errors"},
		{from: s.balancer, metric: "HTTPCode_ELB_5XX_Count", statistic: "Sum", threshold: 50, meaning: "The load balancer gets no answer from hosts"},
		{from: s.targets, metric: "UnHealthyHostCount", statistic: "Minimum", threshold: 1, periods: 9, meaning: "A host has failed /readyz for 45 minutes"},
		{from: s.queue, metric: "ApproximateAgeOfOldestMessage", statistic: "Maximum", threshold: 300, meaning: "The dispatcher does not keep up"},
		{from: s.table, metric: "ReadThrottleEvents", statistic: "Sum", threshold: 50, meaning: "DynamoDB throttles reads"},
		{from: s.table, metric: "WriteThrottleEvents", statistic: "Sum", threshold: 50, meaning: "DynamoDB throttles writes"},
	}
	for _, function := range s.functions {
		alarms = append(alarms,
			alarm{from: function, metric: "Errors", statistic: "Sum", threshold: 3, meaning: "The function fails or times out"},
			alarm{from: function, metric: "Throttles", statistic: "Sum", threshold: 1, meaning: "The account's Lambda concurrency is used up"})
	}
	return alarms
}

func (d deployment) monitoring(api *string, b balancer, hostLogs *string) {
	scope := d.scope("Monitoring")
	front := b.front.AttrLoadBalancerFullName()
	s := sources{
		own: source{namespace: cloudwatch.MetricNamespace, dimensions: map[string]*string{cloudwatch.MetricDimension: &d.Name}},
		// A metric filter cannot set a constant dimension.
		boot:     source{namespace: cloudwatch.MetricNamespace + "/" + d.Name},
		gateway:  source{namespace: "AWS/ApiGateway", dimensions: map[string]*string{"ApiId": api}, label: "gateway-"},
		balancer: source{namespace: "AWS/ApplicationELB", dimensions: map[string]*string{"LoadBalancer": front}},
		targets:  source{namespace: "AWS/ApplicationELB", dimensions: map[string]*string{"LoadBalancer": front, "TargetGroup": b.targets.AttrTargetGroupFullName()}},
		queue:    source{namespace: "AWS/SQS", dimensions: map[string]*string{"QueueName": new(d.QueueName())}},
		table:    source{namespace: "AWS/DynamoDB", dimensions: map[string]*string{"TableName": new(d.TableName())}},
	}
	for _, name := range Functions {
		s.functions = append(s.functions, source{"AWS/Lambda", map[string]*string{"FunctionName": new(d.Name + "-" + name)}, name + "-"})
	}
	awslogs.NewCfnMetricFilter(scope, new("BootFailures"), &awslogs.CfnMetricFilterProps{
		LogGroupName: hostLogs, FilterPattern: new(`{ $.msg = "hostboot failed" }`),
		MetricTransformations: []any{&awslogs.CfnMetricFilter_MetricTransformationProperty{
			MetricNamespace: &s.boot.namespace, MetricName: new(metricBootFailures), MetricValue: new("1"),
		}},
	})

	topic := d.topic(scope)
	var made []interfacesawscloudwatch.IAlarmRef
	for _, a := range d.alarms(s) {
		made = append(made, d.alarm(scope, a, topic))
	}
	d.dashboard(scope, s, made)
	d.output("AlarmTopic", "Subscribe to hear of alarms", *topic)
}

func (d deployment) alarm(scope constructs.Construct, a alarm, topic *string) awscloudwatch.Alarm {
	name := a.from.label + a.metric
	props := &awscloudwatch.AlarmProps{
		AlarmName:          new(d.Name + "-" + name),
		AlarmDescription:   new(a.meaning + ". See docs/reference/monitoring.md."),
		Metric:             a.from.metric(a.metric, a.statistic, cmp.Or(a.minutes, 5)),
		Threshold:          &a.threshold,
		EvaluationPeriods:  jsii.Number(cmp.Or(a.periods, 1)),
		ComparisonOperator: awscloudwatch.ComparisonOperator_GREATER_THAN_OR_EQUAL_TO_THRESHOLD,
		TreatMissingData:   awscloudwatch.TreatMissingData_NOT_BREACHING,
	}
	if a.below {
		props.ComparisonOperator = awscloudwatch.ComparisonOperator_LESS_THAN_THRESHOLD
	}
	if a.needsData {
		props.TreatMissingData = awscloudwatch.TreatMissingData_BREACHING
	}
	made := awscloudwatch.NewAlarm(scope, &name, props)
	underlying(made).AddPropertyOverride(new("AlarmActions"), []any{topic})
	return made
}

// topic returns the ARN of the topic that every alarm notifies.
func (d deployment) topic(scope constructs.Construct) *string {
	topic := awssns.NewCfnTopic(scope, new("Topic"), &awssns.CfnTopicProps{TopicName: new(d.Name + "-alarms")}).Ref()
	awssns.NewCfnTopicPolicy(scope, new("TopicPolicy"), &awssns.CfnTopicPolicyProps{Topics: &[]*string{topic}, PolicyDocument: policy(
		map[string]any{
			"Sid": "Alarms", "Effect": "Allow", "Action": "sns:Publish", "Resource": topic,
			"Principal": map[string]any{"Service": "cloudwatch.amazonaws.com"},
			"Condition": map[string]any{"ArnLike": map[string]any{"aws:SourceArn": d.arn("cloudwatch", "alarm:"+d.Name+"-*")}},
		},
		map[string]any{
			"Sid": "OnlyTLS", "Effect": "Deny", "Action": "sns:Publish", "Resource": topic, "Principal": "*",
			"Condition": map[string]any{"Bool": map[string]any{"aws:SecureTransport": "false"}},
		})})
	if d.AlarmEmail != "" {
		awssns.NewCfnSubscription(scope, new("Email"), &awssns.CfnSubscriptionProps{TopicArn: topic, Protocol: new("email"), Endpoint: &d.AlarmEmail})
	}
	return topic
}

func (d deployment) dashboard(scope constructs.Construct, s sources, alarms []interfacesawscloudwatch.IAlarmRef) {
	series := func(statistic string, from []source, names ...string) []awscloudwatch.IMetric {
		var metrics []awscloudwatch.IMetric
		for _, one := range from {
			for _, name := range names {
				metrics = append(metrics, one.metric(name, statistic, 1))
			}
		}
		return metrics
	}
	graph := func(title string, metrics []awscloudwatch.IMetric) awscloudwatch.IWidget {
		return awscloudwatch.NewGraphWidget(&awscloudwatch.GraphWidgetProps{Title: &title, Left: &metrics, Region: &d.Region, Width: jsii.Number(8)})
	}
	own, gateway := []source{s.own}, []source{s.gateway}
	// Dashboards' names are shared by all regions.
	name := d.Name + "-" + d.Region
	awscloudwatch.NewDashboard(scope, new("Dashboard"), &awscloudwatch.DashboardProps{DashboardName: &name, Widgets: &[]*[]awscloudwatch.IWidget{
		{awscloudwatch.NewAlarmStatusWidget(&awscloudwatch.AlarmStatusWidgetProps{Title: new("Alarms"), Alarms: &alarms, Width: jsii.Number(24), Height: jsii.Number(4)})},
		{
			graph("Hosts", series("Maximum", own, cloudwatch.MetricOpenHosts, scaling.MetricWanted, cloudwatch.MetricLostHosts, cloudwatch.MetricQuarantinedHosts)),
			graph("Reserved, percent", series("Average", own, cloudwatch.MetricReserved)),
			graph("Operations in trouble", append(series("Sum", own, cloudwatch.MetricWaiting, cloudwatch.MetricAbandoned), series("Maximum", own, cloudwatch.MetricFailed, cloudwatch.MetricSavesBehind)...)),
		},
		{
			graph("API requests", series("Sum", gateway, "Count", "4xx", "5xx")),
			graph("API latency, ms", append(series("p50", gateway, "Latency"), series("p99", gateway, "Latency")...)),
			graph("Data plane requests", series("Sum", []source{s.balancer}, "RequestCount", "HTTPCode_Target_5XX_Count", "HTTPCode_ELB_5XX_Count")),
		},
		{
			graph("Function failures", series("Sum", s.functions, "Errors", "Throttles")),
			graph("Table capacity", series("Sum", []source{s.table}, "ConsumedReadCapacityUnits", "ConsumedWriteCapacityUnits")),
			graph("Oldest doorbell, seconds", series("Maximum", []source{s.queue}, "ApproximateAgeOfOldestMessage")),
		},
	}})
	d.output("Dashboard", "The CloudWatch dashboard",
		fmt.Sprintf("https://console.aws.amazon.com/cloudwatch/home?region=%s#dashboards/dashboard/%s", d.Region, name))
}
